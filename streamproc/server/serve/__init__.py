"""`streamproc serve`: the pipelines of a folder in one process, behind Bento's streams API."""
