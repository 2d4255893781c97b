"""One module for each of the built-in inputs, named for it."""
