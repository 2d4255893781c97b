"""A pipeline that has the process to itself, and so acts on its own `http` and `metrics` blocks."""

import os
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from streamproc.config.service import ADDRESS_VARIABLE, Address, Http
from streamproc.core.context import Tally
from streamproc.core.fields import walk
from streamproc.core.processor import Processor
from streamproc.engine import pipeline

if TYPE_CHECKING:
    from streamproc.server.registry import Registry


class Pipeline(pipeline.Pipeline):
    """`await Pipeline(config).run()`. Logs go to `log_to`, by default stderr."""

    async def run(self) -> Tally:
        http, parts = self.config.http, list(walk(self.config))
        shares_port = any(isinstance(part, Address) and not part.source for part in parts)
        serves = http.enabled if http else shares_port or bool(os.environ.get(ADDRESS_VARIABLE))
        async with AsyncExitStack() as stack:
            registry = await self._keep_metrics(stack, serves)
            if serves or shares_port:
                await self._listen(stack, http or Http(), registry)
            elif not (http or registry) and self._expects_scrapes(parts):
                self.context.log.warn(f"no port serves the metrics: add http: {{}}, or set {ADDRESS_VARIABLE}")
            return await super().run()

    async def _keep_metrics(self, stack: AsyncExitStack, serves: bool) -> "Registry | None":
        settings = self.config.metrics
        sends = settings.prometheus and (settings.prometheus.push_url or settings.prometheus.file_output_path)
        if "none" in settings.exporters or not (serves or sends):
            return None
        from streamproc.server.exporting import exporting
        from streamproc.server.registry import Registry

        registry = Registry(settings, self.context)
        self.context = replace(self.context, metrics=registry.metrics)
        await stack.enter_async_context(exporting(registry, self.context))
        return registry

    async def _listen(self, stack: AsyncExitStack, http: Http, registry: "Registry | None") -> None:
        from streamproc.clients.http.service import open_service_port
        from streamproc.server.endpoints import serving_endpoints

        port = await stack.enter_async_context(open_service_port(http, self.context))
        if http.enabled:
            stack.enter_context(serving_endpoints(port, registry, self.unready))
            self.context.log.info(f"serving health{' and metrics' * bool(registry)} at {port.url}")

    def _expects_scrapes(self, parts: list[object]) -> bool:
        if exporters := self.config.metrics.exporters:
            return "prometheus" in exporters
        return any(isinstance(part, Processor) and part.name == "metric" for part in parts)
