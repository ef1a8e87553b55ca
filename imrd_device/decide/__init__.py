"""From preprocessed points to a checked decision."""
