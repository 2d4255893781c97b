"""Finding, reading, following and writing files and pipes."""
