import pytest

from graphexec.cpu import tuning


@pytest.fixture(autouse=True)
def every_algorithm(monkeypatch):
    """On this CPU each one pays somewhere, so a case tests the same kernel on any machine."""
    monkeypatch.setattr(tuning, "CPU", tuning.ZEN_5)
