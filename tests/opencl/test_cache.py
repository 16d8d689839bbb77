"""Plans, weights and the driver's binaries come from the cache on disk."""

import numpy as np
import pytest

import graphexec as gx
from graphexec.errors import OutOfRangeError
from graphexec.opencl import OpenCl
from graphexec.opencl.engine import Engine, engine_named
from tests.serving.models import assert_same, encoder, tokens


def test_a_later_load_builds_no_kernel(tmp_path, monkeypatch):
    expected = gx.load(encoder(), "opencl").run(tokens())
    assert_same(gx.load(encoder(), "opencl", cache=tmp_path).run(tokens()), expected)
    monkeypatch.setattr(engine_named("opencl"), "_kernels", {})
    monkeypatch.setattr(engine_named("opencl"), "_ptx", {})
    monkeypatch.setattr(Engine, "_compiled", None)
    monkeypatch.setattr(OpenCl, "lower", None)
    model = gx.load(encoder(), "opencl", cache=tmp_path)
    assert_same(model.run(tokens()), expected)
    with pytest.raises(OutOfRangeError, match=r"'embed'.*index 77 "):
        model.run(tokens() | {"ids": np.full((3, 40), 77)})
