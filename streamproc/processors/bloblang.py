from streamproc.processors.mapping import MappingProcessor


class Bloblang(MappingProcessor, name="bloblang"):
    """The older name of `mapping`."""
