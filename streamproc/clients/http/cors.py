"""Answering web pages from other origins."""

from aiohttp import web

from streamproc.clients.http.listeners import Handler, refusal
from streamproc.config.service import Cors

_SIMPLE_HEADERS = {"accept", "accept-language", "content-language", "origin"}


def with_cors(handler: Handler, cors: Cors) -> Handler:
    methods = {method.upper() for method in cors.allowed_methods}
    headers = _SIMPLE_HEADERS | {name.lower() for name in cors.allowed_headers}

    def preflight(method: str, asked: str) -> web.Response:
        if method not in methods:
            return refusal(405, "this method is not one of cors.allowed_methods")
        names = {name.strip().lower() for name in asked.split(",")} - {""}
        if not names <= headers:
            return refusal(403, "a header is not one of cors.allowed_headers")
        allowed = {"Access-Control-Allow-Methods": method, "Access-Control-Allow-Headers": ", ".join(sorted(names))}
        return web.Response(headers=allowed)

    async def handle(request: web.BaseRequest, parameters: dict[str, str]) -> web.StreamResponse:
        origin, method = request.headers.get("Origin"), request.headers.get("Access-Control-Request-Method")
        response: web.StreamResponse
        if request.method == "OPTIONS" and origin and method:
            response = preflight(method, request.headers.get("Access-Control-Request-Headers", ""))
        else:
            response = await handler(request, parameters)
        response.headers.add("Vary", "Origin")
        if origin and cors.allows(origin):
            response.headers["Access-Control-Allow-Origin"] = "*" if "*" in cors.allowed_origins else origin
        return response

    return handle
