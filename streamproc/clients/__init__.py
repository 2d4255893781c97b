"""What several components share: a protocol, a format, or a way of reading."""
