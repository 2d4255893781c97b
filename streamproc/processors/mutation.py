from typing import ClassVar

from streamproc.processors.mapping import MappingProcessor


class Mutation(MappingProcessor, name="mutation", stateless=True):
    """Change each message with a Bloblang mapping, in which `root` starts as the message."""

    mutates: ClassVar[bool] = True
