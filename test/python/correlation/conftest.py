import pytest

from correlation.cases import TYPICAL


@pytest.fixture(params=TYPICAL)
def typical(request):
    return TYPICAL[request.param]
