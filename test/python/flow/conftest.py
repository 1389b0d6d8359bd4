"""Fixtures for the tests that write files."""

from support.disk import full_disk

__all__ = ["full_disk"]
