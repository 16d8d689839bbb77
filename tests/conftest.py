import os
import sysconfig

import pytest


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run every Nth test, where tests run slowly")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")


@pytest.fixture(autouse=bool(sysconfig.get_config_var("Py_GIL_DISABLED")))
def no_needless_sweeps(request, monkeypatch):
    """Without the GIL, sweeping pytest's heap after each plan would take ten times as long as the tests."""
    if request.path.name != "test_resources.py":
        monkeypatch.setattr("graphexec.plan.compiling._sweep", lambda: None)
