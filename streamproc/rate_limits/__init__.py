"""One module for each of the built-in rate limits, named for it."""
