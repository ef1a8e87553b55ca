"""Tests of a console and an install: the conformance suite, its pytest plugin, and the doctor."""
