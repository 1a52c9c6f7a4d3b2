import pytest
import torch


@pytest.fixture(autouse=True)
def _two_threads():
    """The kernels share their work among threads, and must be tested so even where the tests are given only one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(2, threads))
    yield
    torch.set_num_threads(threads)
