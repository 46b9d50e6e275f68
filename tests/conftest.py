import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["numpy", "llvm"])
def engine(request, monkeypatch):
    """Runs a test once on each executor."""
    monkeypatch.setenv("TILECAST_ENGINE", request.param)
    return request.param
