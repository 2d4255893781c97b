"""The built-in buffers, one module each."""
