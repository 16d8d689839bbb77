import pytest

from tests.serving.models import LOADERS


@pytest.fixture(params=LOADERS)
def load(request):
    return LOADERS[request.param]
