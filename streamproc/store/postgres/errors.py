"""Which of PostgreSQL's failures will pass, and how to word them."""

import re

import psycopg

_PASSING = ("08", "40", "53", "57P", "58", "55P03", "25006")
"""SQLSTATEs: no connection, a deadlock, no resources, a shutdown, an I/O error, a lock, a standby."""
_WRONG_COUNT = "08P01"
_HOPELESS = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|does not support SSL|certificate"
    "|permission denied for|invalid .*value|unrecognized configuration"
)
"""A failure to connect comes without an SQLSTATE."""


def may_connect_later(error: psycopg.Error) -> bool:
    return isinstance(error, psycopg.OperationalError) and not _HOPELESS.search(reason_of(error))


def may_run_later(error: psycopg.Error) -> bool:
    return (error.sqlstate or "").startswith(_PASSING) and error.sqlstate != _WRONG_COUNT


def reason_of(error: psycopg.Error) -> str:
    if error.sqlstate and error.diag.message_primary:
        return f"{error.diag.message_primary} (SQLSTATE {error.sqlstate})"
    return " ".join(str(error).partition("\n")[0].split()).rpartition("failed: FATAL: ")[2]
