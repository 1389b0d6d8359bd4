import pytest

from roi_align.cases import ROUTES


@pytest.fixture(params=ROUTES)
def route(request):
    """A case for each way in which the kernels read the input."""
    return ROUTES[request.param]
