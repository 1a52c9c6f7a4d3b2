import pytest

from tests.support.encoder import word_encoder


@pytest.fixture(autouse=True)
def _encoder(request):
    if request.node.get_closest_marker("slow"):
        yield
    else:
        with word_encoder():
            yield
