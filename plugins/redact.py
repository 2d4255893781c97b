"""A plugin in one file: `streamproc --plugins plugins/redact.py -c configs/plugin.yaml`."""

from streamproc.plugin import Message, MessageProcessor, Value


class Redact(MessageProcessor, name="redact"):
    """Hide the values of sensitive fields, at any depth."""

    fields: list[str]
    """The names of the fields."""

    replacement: str = "[redacted]"
    """What takes the place of each value."""

    def process(self, message: Message) -> Message:
        return message.with_value(self._redacted(message.value))

    def _redacted(self, value: Value) -> Value:
        if isinstance(value, dict):
            return {
                name: self.replacement if name in self.fields else self._redacted(item) for name, item in value.items()
            }
        if isinstance(value, list):
            return [self._redacted(item) for item in value]
        return value
