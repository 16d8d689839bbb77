"""Each builder function that has PyTorch's name gives PyTorch's result for the same arguments."""

import numpy as np
import pytest

import graphexec as gx
from tests.builder.cases import in_numpy

torch = pytest.importorskip("torch")
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, "float32")


IMAGE, CHANNELS, KEYS = normal(2, 4, 9, 10), normal(4), normal(2, 4, 6, 10)
ACTIVATIONS = "gelu leaky_relu elu celu selu softplus logsigmoid softsign relu6 hardtanh hardsigmoid hardswish glu mish"
POOLS = [(3, 2, 1), (2, 3, 1), (3, 2, 0), (4, 3, 2), (2,)]
CALLS = [
    *((name, (), {}) for name in ACTIVATIONS.split()),
    ("prelu", (CHANNELS,), {}),
    ("linear", (normal(3, 10), normal(3)), {}),
    ("conv1d", (normal(3, 9, 2),), {}),
    ("conv2d", (normal(6, 2, 3, 2), normal(6), 2, 1, 1, 2), {}),
    ("conv2d", (normal(6, 4, 3, 3),), {"padding": "same", "dilation": (1, 2)}),
    ("conv3d", (normal(3, 2, 2, 3, 3),), {}),
    ("conv_transpose2d", (normal(4, 3, 3, 2), normal(6), (2, 3), 1, 1, 2, (2, 1)), {}),
    *(("max_pool2d", pool, {"ceil_mode": ceil}) for pool in POOLS for ceil in (False, True)),
    *(("avg_pool2d", pool, {"ceil_mode": ceil}) for pool in POOLS for ceil in (False, True)),
    ("avg_pool2d", (3, 2, 1, True, False), {}),
    *((f"adaptive_{kind}_pool2d", (size,), {}) for kind in ("avg", "max") for size in (1, (3, 5), (4, 3))),
    *(("interpolate", ((13, 7),), {"mode": mode}) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")),
    ("interpolate", (), {"scale_factor": 1.5, "mode": "bilinear"}),
    ("interpolate", (), {"scale_factor": 1.5, "mode": "bilinear", "align_corners": True}),
    ("pixel_shuffle", (2,), {}),
    ("channel_shuffle", (2,), {}),
    ("layer_norm", ((9, 10), normal(9, 10), normal(9, 10)), {}),
    ("rms_norm", ((10,), normal(10)), {}),
    ("batch_norm", (CHANNELS, CHANNELS**2 + 1, normal(4), normal(4)), {}),
    ("batch_norm", (None, None, normal(4), normal(4), True), {}),
    ("group_norm", (2, CHANNELS, normal(4)), {}),
    ("local_response_norm", (3, 0.5), {}),
    ("scaled_dot_product_attention", (KEYS, KEYS, normal(2, 1, 9, 6) > 0.5), {}),
    ("scaled_dot_product_attention", (KEYS, KEYS), {"is_causal": True, "scale": 0.5}),
    ("scaled_dot_product_attention", (KEYS[:, :2], KEYS[:, 2:], normal(9, 6)), {"enable_gqa": True}),
    ("cross_entropy", (RANDOM.integers(0, 4, (2, 9, 10)),), {}),
    ("cross_entropy", (RANDOM.choice([0, 3, -100], (2, 9, 10)),), {}),
    ("cross_entropy", (abs(IMAGE),), {"reduction": "none"}),
    ("mse_loss", (IMAGE**2,), {"reduction": "sum"}),
]


def built(function, x, varying_axis=0):
    graph = gx.Graph()
    graph.output("y", function(graph.input("x", ["n" if a == varying_axis else n for a, n in enumerate(x.shape)])))
    return in_numpy(graph, {"x": x})["y"]


@pytest.mark.parametrize(("name", "arguments", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_functional(name, arguments, options):
    x = IMAGE[0] if name == "conv1d" else IMAGE
    tensors = [torch.tensor(item) if isinstance(item, np.ndarray) else item for item in (x, *arguments)]
    expected = getattr(torch.nn.functional, name)(*tensors, **options).numpy()
    varying_axis = 2 if "pool" in name or name in ("conv2d", "interpolate") else None
    actual = built(lambda x: getattr(gx, name)(x, *arguments, **options), x, varying_axis)
    np.testing.assert_allclose(actual, expected, 1e-5, 2e-5, strict=True)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_recurrent(name):
    torch.manual_seed(0)
    layer, x = getattr(torch.nn, name)(10, 3).requires_grad_(False), IMAGE[0]
    actual = built(lambda x: getattr(gx, name.lower())(x, *(weight.numpy() for weight in layer.parameters()))[0], x)
    np.testing.assert_allclose(actual, layer(torch.tensor(x))[0].numpy(), 1e-5, 1e-6, strict=True)
