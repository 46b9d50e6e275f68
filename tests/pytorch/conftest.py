import pytest


@pytest.fixture(autouse=True)
def one_thread():
    """Beside other tests, torch's threads would wait for each other in every small step."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
