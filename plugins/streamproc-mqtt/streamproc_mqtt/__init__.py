"""MQTT for streamproc. Each component is a module, imported when a config names it."""
