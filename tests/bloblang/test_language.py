import os
import subprocess

import pytest

from streamproc.bloblang import MappingError
from streamproc.core import json
from streamproc.core.message import Message
from tests.bloblang.cases import CASES, DELETED, DOCUMENT, FAILS


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_mapping_gives_its_result_and_leaves_its_input_alone(bind, text, expected):
    message, mapping = Message(DOCUMENT.encode()), bind(text)
    try:
        result = mapping.map(message)
        outcome = result.data.decode() if result else DELETED
    except MappingError:
        outcome = FAILS
    assert outcome == expected
    assert json.encode(message.value).decode() == DOCUMENT


@pytest.mark.skipif("BENTO_BIN" not in os.environ, reason="BENTO_BIN does not name a Bento binary")
@pytest.mark.parametrize(("text", "expected"), CASES)
def test_bento_agrees(text, expected):
    command = [os.environ["BENTO_BIN"], "blobl", text]
    run = subprocess.run(command, input=DOCUMENT + "\n", capture_output=True, text=True, check=True)
    assert (FAILS if run.stderr else run.stdout.removesuffix("\n") or DELETED) == expected
