"""The spin engine."""
