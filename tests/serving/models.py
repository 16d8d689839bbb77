"""The models that these tests serve, and the two ways to load one."""

import numpy as np

import graphexec as gx
from graphexec import onnxruntime
from tests.arrays import noise
from tests.onnx.models import ints, parse


class DropIn:
    """A session, with a model's `run`."""

    def __init__(self, model, threads=None):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        contents = model.SerializeToString() if hasattr(model, "SerializeToString") else model
        self.session = onnxruntime.InferenceSession(contents, options)

    def run(self, feeds):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feeds), strict=True))


LOADERS = {"gx.load": gx.load, "drop-in": DropIn}


def encoder(width=160):
    """Wide enough that its steps are shared among threads, and its weights packed in pairs where that pays."""
    text = f"""(int64[N, T] ids, float[N, T] gain) => (float[N, T, {width}] y) {{
        [embed] e = Gather(table, ids)  g = Unsqueeze(gain, last)  x = Mul(e, g)
        q = MatMul(x, w)  k = Transpose<perm=[0, 2, 1]>(x)  s = MatMul(q, k)  p = Softmax(s)  a = MatMul(p, x)
        h = MatMul(a, w)  r = Add(h, x)  y = LayerNormalization(r, scale) }}"""
    return parse(text, table=noise(50, width), w=noise(width, width) / width, scale=noise(width), last=ints(-1))


def tokens(batch=3, length=40):
    return {"ids": np.arange(batch * length).reshape(batch, length) * 7 % 50, "gain": noise(batch, length)}


def slow():
    """On a large matrix, a minute or more of work in one native call."""
    layers = " ".join(f"x{layer + 1} = MatMul(x{layer}, x{layer})" for layer in range(100))
    return parse(f"(float[N, N] x0) => (float[N, N] x100) {{ {layers} }}")


def assert_same(actual, expected):
    """Bit for bit."""
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape)
        assert actual[name].tobytes() == array.tobytes(), name
