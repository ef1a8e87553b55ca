"""The scan itself: from a protocol and a console URL to a recorded decision."""
