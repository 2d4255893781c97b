from streamproc.processors.mapping import MappingProcessor


class Bloblang(MappingProcessor, name="bloblang", stateless=True):
    """The older name of `mapping`."""
