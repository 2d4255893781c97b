"""Checks that any input or output keeps the promises that the engine relies on. A breach is an `AssertionError`."""

from streamproc.testing.inputs import check_input
from streamproc.testing.outputs import check_output
from streamproc.testing.trial import PAYLOADS

__all__ = ["PAYLOADS", "check_input", "check_output"]
