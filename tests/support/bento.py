"""The Bento binary that `BENTO_BIN` names, for tests that compare with it."""

import os

import pytest

BENTO = os.environ.get("BENTO_BIN")
needs_bento = pytest.mark.skipif(not BENTO, reason="BENTO_BIN does not name a Bento binary")


def bento_running(config, *flags):
    """The command for a config file. By default Bento would listen on every address."""
    return [BENTO, *flags, "--set", "http.enabled=false", "-c", config]
