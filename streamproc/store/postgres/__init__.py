"""State that replicas share in PostgreSQL. Apart from `url`, these modules need the extra."""

from streamproc.core.errors import FatalError
from streamproc.core.extras import Extra

_EXTRA = Extra("postgres", "psycopg")


def require_extra() -> None:
    if not _EXTRA.is_installed:
        raise FatalError(f"--state needs the postgres extra, which is not installed: {_EXTRA.remedy}")
