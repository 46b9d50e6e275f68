import gc
import os
import sys
from collections import Counter
from importlib.util import find_spec

import pytest
from hypothesis import settings

# OpenBLAS's idle threads would spin for 0.1 s in every Python that a test starts.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
# Only tests/host/test_cache.py keeps machine code, in folders of its own.
os.environ["TILECAST_CACHE"] = "off"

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


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run only a sample of each `sweep`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sample"):
        return
    seen, kept, left = Counter(), [], []
    for item in items:
        sweep = item.get_closest_marker("sweep")
        every = sweep.kwargs.get("every") if sweep else 1
        (kept if every and seen[item.function] % every == 0 else left).append(item)
        seen[item.function] += 1
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks all of torch and transformers


@pytest.fixture(params=["numpy", "llvm"])
def engine(request, monkeypatch):
    """Runs a test once on each executor."""
    monkeypatch.setenv("TILECAST_ENGINE", request.param)
    return request.param
