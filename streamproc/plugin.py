"""All that a plugin imports. The built-in components use the same names."""

from streamproc.bloblang import Interpolation, Mapping, MappingError
from streamproc.bloblang.library import Example, Lazy, Prepare, Query, State, function, method
from streamproc.core.ack import Ack, Failures
from streamproc.core.buffer import Buffer
from streamproc.core.cache import Cache, CacheName, Entries
from streamproc.core.chunk import Chunk
from streamproc.core.context import Context
from streamproc.core.errors import FatalError, Rejected, Undeliverable
from streamproc.core.extras import Extra
from streamproc.core.fields import Count, Duration, Positive, Problem, Secret, Settings, Within
from streamproc.core.input import Chunks, Input, ReplayingInput
from streamproc.core.message import Batch, Message
from streamproc.core.nesting import NestingProcessor, open_chain
from streamproc.core.output import Output, PartlyFailed, Writer
from streamproc.core.processor import (
    MessageProcessor,
    Processor,
    ProcessorName,
    Step,
    each_batch,
    each_in_batch,
    each_message,
)
from streamproc.core.rate_limit import Limiter, RateLimit, RateLimitName
from streamproc.core.scanner import ByteStream, Scanner
from streamproc.core.values import Timestamp, Value
from streamproc.engine.batching import Batching, BatchingInput, BatchingOutput

__all__ = [
    "Ack",
    "Batch",
    "Batching",
    "BatchingInput",
    "BatchingOutput",
    "Buffer",
    "ByteStream",
    "Cache",
    "CacheName",
    "Chunk",
    "Chunks",
    "Context",
    "Count",
    "Duration",
    "Entries",
    "Example",
    "Extra",
    "Failures",
    "FatalError",
    "Input",
    "Interpolation",
    "Lazy",
    "Limiter",
    "Mapping",
    "MappingError",
    "Message",
    "MessageProcessor",
    "NestingProcessor",
    "Output",
    "PartlyFailed",
    "Positive",
    "Prepare",
    "Problem",
    "Processor",
    "ProcessorName",
    "Query",
    "RateLimit",
    "RateLimitName",
    "Rejected",
    "ReplayingInput",
    "Scanner",
    "Secret",
    "Settings",
    "State",
    "Step",
    "Timestamp",
    "Undeliverable",
    "Value",
    "Within",
    "Writer",
    "each_batch",
    "each_in_batch",
    "each_message",
    "function",
    "method",
    "open_chain",
]
