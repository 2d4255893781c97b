"""What one preview may take. `docs/previews.md` lists the same."""

SECONDS = 10.0
ROWS = 1000
BYTES = 4 * 2**20
"""Of a request, and of the rows of an answer."""
MEMORY_MB = 1024
QUERY_MEMORY_MB = 512
"""DuckDB's share of that."""
AT_ONCE = 4
TICKS = 100
SCHEDULE_BYTES = 4096
