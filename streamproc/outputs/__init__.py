"""One module for each of the built-in outputs, named for it."""
