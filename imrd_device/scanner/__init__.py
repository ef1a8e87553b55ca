"""Scanner profiles and tissue tables."""
