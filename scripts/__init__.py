"""Tools for working on streamproc itself."""
