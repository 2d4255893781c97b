from streamproc.plugin import ByteStream, Chunk, Chunks, Context, FatalError, Positive, Scanner


class Lines(Scanner, name="lines"):
    """One message for each line."""

    custom_delimiter: str = ""
    """What ends a line; by default a newline, with or without a carriage return."""

    max_buffer_size: Positive = 128 * 1024 * 1024
    """The longest line, in bytes."""

    omit_empty: bool = False
    """Skip empty lines."""

    async def scan(self, stream: ByteStream, context: Context) -> Chunks:
        delimiter = self.custom_delimiter.encode() or b"\n"
        pending = bytearray()
        async for block in stream.blocks:
            searched = max(0, len(pending) - len(delimiter) + 1)
            pending += block
            if pending.find(delimiter, searched) >= 0:
                *lines, rest = bytes(pending).split(delimiter)
                yield self._chunk(lines, pending, stream)
                pending = bytearray(rest)
            self._check_length(len(pending), stream)
        if pending:
            yield self._chunk([bytes(pending)], pending, stream)

    def _chunk(self, lines: list[bytes], text: bytearray, stream: ByteStream) -> Chunk:
        if len(text) > self.max_buffer_size:
            self._check_length(max(map(len, lines)), stream)
        if not self.custom_delimiter and b"\r" in text:
            lines = [line.removesuffix(b"\r") for line in lines]
        return Chunk.of_bodies(list(filter(None, lines)) if self.omit_empty else lines, stream.meta)

    def _check_length(self, length: int, stream: ByteStream) -> None:
        if length > self.max_buffer_size:
            raise FatalError(
                f"{stream.name} has a line of more than {self.max_buffer_size} bytes; "
                "raise scanner.lines.max_buffer_size, or choose another scanner"
            )
