"""The editor's files."""

import mimetypes
from pathlib import Path

from aiohttp import web

from streamproc.server.refusals import Refusal

_BUILT = Path(__file__).parents[1] / "editor"
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
_TYPES = mimetypes.MimeTypes()
"""Python's own table. That of the system may call a script plain text, which a browser then refuses."""


def is_page(path: str) -> bool:
    return path == "/" or path.startswith("/assets/")


def page(path: str) -> web.StreamResponse:
    files = {f"/{file.relative_to(_BUILT)}": file for file in _BUILT.rglob("*") if file.is_file()}
    if (file := files.get("/index.html" if path == "/" else path)) is None:
        raise Refusal(404, "the editor has no such file")
    headers = {
        "Content-Type": _TYPES.guess_type(file.name)[0] or "application/octet-stream",
        "Content-Security-Policy": _POLICY,
        "Cache-Control": "no-cache",
        "Referrer-Policy": "no-referrer",
    }
    return web.FileResponse(file, headers=headers)
