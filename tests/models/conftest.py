import pytest
from support import checkpoints, layouts


@pytest.fixture
def small_slabs(monkeypatch):
    """Cuts small tensors as large ones are cut."""
    monkeypatch.setattr("tilecast.checkpoint.quantizing.SLAB_ELEMENTS", 700)


@pytest.fixture
def source(tmp_path):
    return checkpoints.save(tmp_path / "in.safetensors", checkpoints.model(), {"format": "pt"})


@pytest.fixture
def folder(tmp_path):
    return checkpoints.save_sharded(tmp_path / "model", checkpoints.model())


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.safetensors"


@pytest.fixture
def llama(tmp_path):
    return layouts.save_llama(tmp_path / "llama")
