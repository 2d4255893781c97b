"""Optional dependencies."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import NamedTuple

from streamproc.core.fields import Problem


class Extra(NamedTuple):
    """`pip install streamproc[name]` provides the top-level `module`, which is imported only on first use."""

    name: str
    module: str

    @property
    def is_installed(self) -> bool:
        return find_spec(self.module) is not None

    @property
    def remedy(self) -> str:
        return f"pip install 'streamproc[{self.name}]'"

    def problems(self, user: str, field: str = "") -> Iterable[Problem]:
        if not self.is_installed:
            yield Problem(f"{user} needs the {self.name} extra, which is not installed", field, self.remedy)
