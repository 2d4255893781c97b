"""Labels, and the fields that refer to them."""

from dataclasses import dataclass, field

from streamproc.config.diagnostics import Report, Span
from streamproc.core.errors import did_you_mean


@dataclass(frozen=True)
class Mention:
    kind: str
    label: str
    path: str
    span: Span

    @property
    def owner(self) -> str:
        """The path of the resource, or other top-level part, in which it stands."""
        return ".".join(self.path.split(".")[:3])

    @property
    def is_resource(self) -> bool:
        return self.path == self.owner and self.path.startswith(f"root.{self.kind}_resources.")


@dataclass
class Links:
    components: list[Mention] = field(default_factory=list)
    references: list[Mention] = field(default_factory=list)

    def check(self, report: Report) -> None:
        resources = {(each.kind, each.label): each for each in self.components if each.is_resource}
        self._check_labels(report)
        for reference in self.references:
            kind = reference.kind
            if (kind, reference.label) not in resources:
                hint = did_you_mean(reference.label, [label for its_kind, label in resources if its_kind == kind])
                message = f'no {kind} resource has the label "{reference.label}"'
                report.error(reference.span, message, hint or f"add it to {kind}_resources")
            elif reference.owner in self._reached_from(resources[kind, reference.label], resources):
                report.error(reference.span, f'the {kind} resource "{reference.label}" leads back to itself')

    def _check_labels(self, report: Report) -> None:
        first: dict[str, Mention] = {}
        for component in self.components:
            if not component.label:
                if component.is_resource:
                    report.error(component.span, "a resource needs a label", "add label: NAME beside it")
            elif (earlier := first.setdefault(component.label, component)) is not component:
                hint = f"it is also the label of {earlier.path}"
                report.error(component.span, f'the label "{component.label}" is used twice', hint)

    def _reached_from(self, start: Mention, resources: dict[tuple[str, str], Mention]) -> set[str]:
        reached, pending = {start.path}, [start.path]
        while pending:
            owner = pending.pop()
            for reference in self.references:
                target = resources.get((reference.kind, reference.label)) if reference.owner == owner else None
                if target and target.path not in reached:
                    reached.add(target.path)
                    pending.append(target.path)
        return reached
