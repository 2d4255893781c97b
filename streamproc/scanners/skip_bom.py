from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE, BOM_UTF32_BE, BOM_UTF32_LE
from contextlib import aclosing
from dataclasses import field, replace

from streamproc.clients.scanning.blocks import without_mark
from streamproc.plugin import ByteStream, Chunks, Context, Scanner
from streamproc.scanners.to_the_end import ToTheEnd


class SkipBom(Scanner, name="skip_bom"):
    """Remove a UTF-8, UTF-16 or UTF-32 byte order mark for another scanner. The text scanners need no such help."""

    into: Scanner = field(default_factory=ToTheEnd)
    """The scanner for the rest of the stream."""

    async def scan(self, stream: ByteStream, context: Context) -> Chunks:
        # The little-endian mark of UTF-32 starts with that of UTF-16, so it is tried first.
        rest = await without_mark(stream.blocks, BOM_UTF32_BE, BOM_UTF32_LE, BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE)
        async with aclosing(self.into.scan(replace(stream, blocks=rest), context)) as chunks:
            async for chunk in chunks:
                yield chunk
