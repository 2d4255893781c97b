"""What a mapping makes of one document, here and in the Bento that `BENTO_BIN` names."""

import json
import subprocess

import pytest

from streamproc.bloblang import Mapping, MappingError
from streamproc.core.errors import TextError
from streamproc.core.message import Message
from streamproc.core.scope import Scope
from tests.support.bento import BENTO, needs_bento

FAILS, DELETED = "<fails>", "<deleted>"


def bento(*arguments, stdin=""):
    command = [BENTO, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", errors="replace", timeout=120)


def ours(mapping, document="{}"):
    try:
        result = Mapping.parse(mapping).bind(Scope()).map(Message(document.encode()))
    except (MappingError, TextError):
        return FAILS
    return result.data.decode() if result else DELETED


def bentos(mapping, document="{}"):
    done = bento("blobl", mapping, stdin=document + "\n")
    return FAILS if done.stderr or done.returncode else done.stdout.removesuffix("\n") or DELETED


in_both = pytest.mark.parametrize("side", [ours, pytest.param(bentos, marks=needs_bento)])
"""Runs a test here and in Bento, so that what it expects is known to be what Bento gives."""


def text_of(query, side=ours):
    """The result of `query` as a string, which travels in an array so that it can be empty or have any character."""
    result = side(f"root = [({query}).string()]")
    return result if result == FAILS else json.loads(result)[0]
