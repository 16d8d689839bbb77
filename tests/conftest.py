import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run every Nth test, where tests run slowly")


def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and os.name != "posix":
        pytest.skip("needs POSIX")
