"""One module for each of the built-in caches, named for it."""
