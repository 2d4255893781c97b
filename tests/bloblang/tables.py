"""Running a table of queries and their results, here and on Bento."""

import json
import os
import subprocess

import pytest

from streamproc.bloblang import MappingError
from streamproc.core.errors import TextError
from streamproc.core.message import Message

FAILS = "<fails>"
needs_bento = pytest.mark.skipif("BENTO_BIN" not in os.environ, reason="BENTO_BIN does not name a Bento binary")


def our_result(bind, query):
    try:
        return bind(f"({query}).string()").query(Message(b"{}"))
    except (MappingError, TextError):
        return FAILS


def bentos_result(query):
    command = [os.environ["BENTO_BIN"], "blobl", f"root = [({query}).string()]"]
    done = subprocess.run(command, input="{}\n", text=True, capture_output=True)
    return json.loads(done.stdout)[0] if done.stdout.startswith("[") else FAILS
