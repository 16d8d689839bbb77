import pytest

from tests.kernels import harness


@pytest.fixture(autouse=True)
def on_opencl(monkeypatch):
    monkeypatch.setattr(harness, "DEVICE", "opencl")
