"""Protocols, and the timeline that every sequence becomes."""
