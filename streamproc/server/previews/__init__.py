"""The work behind the routes of `server.tools`. Most of it runs in a child process, which has no use for a server."""
