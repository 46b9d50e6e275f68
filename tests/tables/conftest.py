"""Worked values for each row of the tables that a kernel and its exact twin both read.

They are worked out from the standards and the vendor's pages. mutate.py looks for gaps.
"""

import pytest


@pytest.fixture(autouse=True)
def _no_compiling(monkeypatch):
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
