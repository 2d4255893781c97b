"""The image's health check: status 0 if `/ping` answers at `STREAMPROC_HTTP_ADDRESS`.

It runs every few seconds, so it imports nothing of streamproc.
"""

import os
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection

VARIABLE = "STREAMPROC_HTTP_ADDRESS"
SECONDS = 4
LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


def ping(connection: HTTPConnection) -> int:
    with closing(connection):
        connection.request("GET", "/ping")
        return connection.getresponse().status


def status_at(address: str) -> int:
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    place = LOOPBACK.get(host, host), int(port)
    try:
        return ping(HTTPConnection(*place, timeout=SECONDS))
    except (ConnectionResetError, HTTPException):
        # The port may speak TLS. Its certificate is for the service's name, and nothing secret is sent.
        trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        return ping(HTTPSConnection(*place, timeout=SECONDS, context=trusting))


def problem(address: str) -> str | None:
    try:
        status = status_at(address)
    except (OSError, HTTPException, ValueError, OverflowError) as error:
        return str(error)
    # Behind basic_auth, a refusal shows as well as a pong that the process is alive.
    return None if status in (HTTPStatus.OK, HTTPStatus.UNAUTHORIZED) else f"status {status}"


if __name__ == "__main__":
    address = os.environ.get(VARIABLE) or "127.0.0.1:4195"
    if reason := problem(address):
        raise SystemExit(
            f"/ping at {address} failed: {reason}\n"
            f"If the config moves the port, set {VARIABLE} to match. If it disables it, turn this check off."
        )
