"""A disk that fills up."""

import resource
from contextlib import contextmanager

import pytest


@pytest.fixture
def full_disk():
    """A context in which a write fails part-way through any file above a size."""

    @contextmanager
    def limit(after_bytes):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (after_bytes, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limit
