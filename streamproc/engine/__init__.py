"""Running a config."""
