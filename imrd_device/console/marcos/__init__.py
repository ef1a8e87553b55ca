"""The client of an unmodified MaRCoS server."""
