import sys
from importlib.util import find_spec

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


class _NoSoftFloat:
    """Lets a test file load, and skips those of its tests that ask SoftFloat for an answer."""

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_arguments):
        pytest.skip("softfloatpy needs Python 3.11", allow_module_level=True)


if sys.version_info < (3, 11) and find_spec("softfloatpy") is None:
    sys.modules["softfloatpy"] = _NoSoftFloat()


@pytest.fixture(params=["numpy", "llvm"])
def engine(request, monkeypatch):
    """Runs a test once on each executor."""
    monkeypatch.setenv("TILECAST_ENGINE", request.param)
    return request.param
