import pytest

from nms import calls


@pytest.fixture(params=calls.ALL)
def call(request):
    return calls.ALL[request.param]


@pytest.fixture(params=calls.FIXED_SHAPE)
def fixed_shape(request):
    return calls.FIXED_SHAPE[request.param]
