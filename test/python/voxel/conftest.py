import pytest

from voxel.calls import CALLS


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]
