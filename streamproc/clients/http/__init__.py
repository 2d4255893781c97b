"""HTTP, as client and as server.

aiohttp is slow to load, so components import `client`, `intake` and what those need only when they open.
"""
