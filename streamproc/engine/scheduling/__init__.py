"""Running parts of a pipeline on a schedule."""
