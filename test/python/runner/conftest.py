"""Fixtures for the tests of sceneops-run."""

from support.runner import runner

__all__ = ["runner"]
