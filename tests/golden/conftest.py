import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Compiling each of the many kernels that `explain` tries would take longer than all their runs.
    monkeypatch.setenv("TILECAST_ENGINE", "numpy")
