"""Records: one append-only file a scan."""
