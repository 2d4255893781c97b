import pytest

from streamproc.bloblang import Mapping
from streamproc.core.scope import Scope


@pytest.fixture
def bind():
    return lambda text, folder=None, **scope: Mapping.parse(text, folder).bind(Scope(**scope))
