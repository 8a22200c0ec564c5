"""Log files: reading them into events, scanning them, and sending them to a server."""
