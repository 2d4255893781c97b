"""One module for each of the built-in processors, named for it."""
