"""What the standard's node tests leave out: old opsets, rare attributes, and ONNX Runtime's own operators."""

import numpy as np
import pytest
from onnx import defs
from onnx.reference import ReferenceEvaluator

import graphexec as gx
from graphexec.onnx.operators.packed import FORMATS
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, one_node, parse, run

IMAGE, TOKENS, WEIGHT, BIAS = noise(2, 4, 7, 9), noise(2, 5, 32), noise(32, seed=1), noise(32, seed=2)
PADDING = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]], np.int32)
ANGLES = noise(16, 8)
SCALE, MIDDLE = np.float32(0.03), np.uint8(120)
SIGNAL = noise(2, 50, 1)


def f32(*values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def steps(*shape, dtype=np.uint8, seed=0):
    """Weights of 7 bits, on which ONNX Runtime saturates on no CPU."""
    lowest = 0 if dtype == np.uint8 else -64
    return np.random.default_rng(seed).integers(lowest, lowest + 128, shape).astype(dtype)


def quantised(*shape, seed=0):
    return [steps(*shape, seed=seed), SCALE, np.uint8(60)]


def case(operator, inputs, outputs=1, atol=2e-5, **attributes):
    return pytest.param(*one_node(operator, inputs, outputs, **attributes), atol, id=operator)


def microsoft(operator, *arguments, **attributes):
    return case(f"com.microsoft.{operator}", *arguments, **attributes)


def group_query(tokens, past, lengths, rest=(), packed=False, **attributes):
    qkv = (
        [noise(2, tokens, 128), None, None]
        if packed
        else [noise(2, tokens, n, seed=i) for i, n in enumerate((64, 32, 32))]
    )
    cache = [noise(2, 2, past, 16, seed=seed) for seed in (1, 2)]
    inputs = [*qkv, *cache, i32(lengths) - 1, i32(max(lengths)), *rest]
    return microsoft("GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes)


STANDARD = [
    case("Softmax", [IMAGE], opset=11),
    case("Hardmax", [IMAGE], opset=11, axis=2),
    case("Clip", [IMAGE], opset=7, min=-0.5),
    case("Clip", [f32(np.inf, -np.inf)], opset=10, min=-0.5),
    case("Clip", [f32(np.inf, -np.inf)], opset=10),
    case("Pow", [f32(-1, -1, -2, -0.0, 3), ints(2**24 + 1, 2**24 + 2, -3, -1, 2)]),
    case("Pow", [f32(-1, 2), np.array([2**24 + 1, 0.1])]),
    case("Pow", [i32([0, -1, 3]), ints(2**32, 2**32 + 1, 4)]),
    case("ReduceSum", [IMAGE, ints(1, -3, 2)]),
    case("Squeeze", [SIGNAL, ints(2, -1)]),
    case("BatchNormalization", [IMAGE, *np.abs(noise(4, 4, 7, 9))], opset=7, spatial=0),
    case("BatchNormalization", [WEIGHT.astype("float16"), *np.abs(noise(4, 1)).astype("float16")], atol=1e-2),
    case("Resize", [IMAGE, f32(1, 1, 0.6, 1.7)], opset=10),
    case("Affine", [IMAGE], opset=8, alpha=2.0, beta=0.5),
    case("Scale", [IMAGE], opset=8, scale=3.0),
    case("ImageScaler", [IMAGE], opset=8, scale=2.0, bias=[1.0, 2.0, 3.0, 4.0]),
    case("ParametricSoftplus", [IMAGE], opset=8, alpha=2.0, beta=0.5),
    case("ScaledTanh", [IMAGE], opset=8, alpha=2.0, beta=0.5),
    case("DynamicSlice", [IMAGE, ints(1), ints(-2), ints(3)], opset=9),
    case("Crop", [IMAGE], opset=8, border=[1, 2, 3, 0]),
    case("Crop", [IMAGE], opset=8, border=[1, 2, 0, 0], scale=[3, 4]),
    case("MeanVarianceNormalization", [IMAGE], opset=8, across_channels=1),
    case("MeanVarianceNormalization", [IMAGE], opset=8, normalize_variance=0),
    case("Pad", [IMAGE], opset=7, pads=[0, 0, 1, -2, 0, 1, 2, 0], value=3.0),
    case("Slice", [IMAGE], opset=9, starts=[1, -3], ends=[100, -1], axes=[1, 3]),
    case("Slice", [IMAGE, ints(-100), ints(-200), ints(2), ints(-1)]),
    case("Split", [IMAGE], 2, opset=11, split=[1, 3], axis=1),
    *(case("NonZero", [IMAGE * (least < IMAGE)]) for least in (-9, 0, 2, 9)),
    case("NonZero", [noise(3, 0, 2)]),
    case("NonZero", [noise(70) > 1]),
    *(case("Det", [noise(2, 5, order, order)], atol=1e-5) for order in (1, 2, 3, 4)),
    case("ReverseSequence", [IMAGE, ints(4, 1)], batch_axis=0, time_axis=1),
    case("TopK", [IMAGE], 2, opset=9, k=3),
    case("Dropout", [IMAGE], opset=7, ratio=0.3),
    case("Upsample", [IMAGE], opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"),
    case("Resize", [IMAGE, f32(1, 1, 2, 1.5)], opset=10),
    case("Resize", [IMAGE, f32(), f32(), ints(2, 4, 10, 5)], opset=11, mode="linear"),
    case("Conv", [IMAGE, noise(6, 2, 2, 3)], group=2, auto_pad="SAME_LOWER", strides=[1, 2]),
    case("ConvTranspose", [IMAGE, noise(4, 3, 3, 4), noise(6)], group=2, auto_pad="SAME_LOWER", strides=[2, 3]),
    case("MaxPool", [IMAGE], 2, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1),
    case("MaxPool", [noise(1, 2, 2, 9)], 2, kernel_shape=[3, 2], strides=[3, 2]),  # the window overhangs the image
    case("MaxPool", [noise(1, 2, 4, 9)], kernel_shape=[3, 2], strides=[2, 2], dilations=[2, 1]),
    case("AveragePool", [noise(1, 2, 2, 9)], kernel_shape=[3, 2], strides=[3, 2]),
    case(
        "AveragePool", [noise(1, 2, 2, 9)], kernel_shape=[4, 2], strides=[2, 2], pads=[1, 0, 0, 0], count_include_pad=1
    ),
    case("LpPool", [noise(1, 2, 2, 9)], kernel_shape=[3, 2], strides=[3, 2]),
    case("Compress", [noise(2, 3), np.array([False, True, True])], axis=0),
    case("Hardmax", [noise(3, 0)]),
    case("GlobalLpPool", [IMAGE], p=3),
    case("LRN", [IMAGE], size=31, alpha=0.5),
    case("MaxRoiPool", [IMAGE, f32([0, 1, 2, 12, 9], [1, 4, 0, 30, 5])], pooled_shape=[2, 3], spatial_scale=0.5),
    case("RoiAlign", [IMAGE, f32([1, 2, 8, 5], [-2, 0, 3, 9]), ints(1, 0)], output_height=2, output_width=3),
    case("GridSample", [IMAGE, noise(2, 3, 5, 2) * 2], padding_mode="reflection"),
    case("GridSample", [IMAGE, noise(2, 3, 5, 2)], padding_mode="reflection", align_corners=1, mode="nearest"),
    case("GridSample", [noise(2, 19, 7, 9), noise(2, 30, 25, 2)]),
    *(
        case(
            "DeformConv",
            [noise(2, 12, 7, 9), noise(6, 12 // g, 3, 2), noise(2, 12 * o, 5, 8), noise(6), noise(2, 6 * o, 5, 8)],
            group=g,
            offset_group=o,
        )
        for g, o in [(1, 1), (3, 2), (2, 4)]
    ),
    case("STFT", [SIGNAL, np.int64(5), noise(20)], atol=1e-4),
    case("NonMaxSuppression", [noise(2, 300, 4), noise(2, 3, 300), ints(40), f32(0.3), f32(0.1)]),
    case("NonMaxSuppression", [noise(1, 0, 4), noise(1, 3, 0), ints(40)]),
    case("ReduceMean", [ints(-7, 2, 1)]),
    case("Cast", [np.array(["1.5", "-INF", "2e3"], object)], to=1),
    case("Cast", [np.array(["9007199254740993", "-4"], object)], to=7),
    case(
        "GRU",
        [TOKENS, noise(1, 9, 32), noise(1, 9, 3)],
        2,
        hidden_size=3,
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
]
FUSED = [
    microsoft("Gelu", [TOKENS]),
    microsoft("BiasGelu", [TOKENS, BIAS]),
    microsoft("FastGelu", [TOKENS, BIAS]),
    microsoft("QuickGelu", [TOKENS]),
    microsoft("FusedMatMul", [noise(3, 2, 4), noise(2, 5, 4)], alpha=0.5, transBatchA=1, transB=1),
    microsoft("FusedGemm", [noise(3, 4), noise(4, 32), BIAS], activation="LeakyRelu", activation_alpha=0.2),
    microsoft(
        "FusedConv", [IMAGE, noise(4, 4, 1, 1), noise(4), IMAGE], activation="Clip", activation_params=[0.0, 2.0]
    ),
    microsoft("SkipLayerNormalization", [TOKENS, -TOKENS[::-1], WEIGHT, BIAS, BIAS], ["y", "", "", "sum"]),
    microsoft("SkipSimplifiedLayerNormalization", [TOKENS, -TOKENS[::-1], WEIGHT], ["y", "", "", "sum"]),
    case("SimplifiedLayerNormalization", [TOKENS, WEIGHT]),
    microsoft(
        "EmbedLayerNormalization",
        [PADDING * 3, 1 - PADDING, noise(9, 32), noise(8, 32), noise(2, 32), WEIGHT, BIAS, PADDING],
        3,
    ),
]
PROJECTION = [TOKENS, noise(32, 96) / 6, noise(96)]
ATTENTION = [
    microsoft("Attention", [*PROJECTION, PADDING], num_heads=4),
    microsoft("Attention", [*PROJECTION, i32([5, 2]), None, noise(1, 4, 5, 5)], num_heads=4, scale=0.2),
    microsoft("Attention", [*PROJECTION, i32([5, 4, 1, 2])], num_heads=4, qkv_hidden_sizes=[24, 24, 48]),
    microsoft("Attention", [*PROJECTION, None, noise(2, 2, 4, 3, 8)], 2, num_heads=4, unidirectional=1),
    microsoft("MultiHeadAttention", [TOKENS, TOKENS[::-1], -TOKENS, noise(96), PADDING], num_heads=2),
    microsoft("MultiHeadAttention", [TOKENS, noise(2, 2, 7, 16), noise(2, 2, 7, 16, seed=1)], num_heads=2),
    microsoft(
        "MultiHeadAttention",
        [TOKENS, TOKENS[::-1], -TOKENS, None, None, None, noise(2, 2, 3, 16), noise(2, 2, 3, 16, seed=1)],
        3,
        num_heads=2,
        unidirectional=1,
    ),
    microsoft("RotaryEmbedding", [TOKENS, ints(3), np.cos(ANGLES), np.sin(ANGLES)]),
    microsoft(
        "RotaryEmbedding", [noise(2, 3, 5, 16), PADDING * ints(2), np.cos(ANGLES), np.sin(ANGLES)], interleaved=1
    ),
    group_query(5, 0, [5, 5]),
    group_query(1, 6, [7, 7], [np.cos(ANGLES), np.sin(ANGLES)], do_rotary=1),
    group_query(1, 6, [7, 7], packed=True, softcap=2.0),
    group_query(5, 0, [5, 5], local_window_size=2, smooth_softmax=1),
    group_query(1, 6, [7, 7], [None, None, None, None, noise(4)]),
]
ONE_STEP = {"atol": 1}  # a tie may round the other way
WEIGHTS = [steps(32, 8, dtype=np.int8), abs(noise(8)) / 50]
QUANTISED = [
    microsoft("QLinearAdd", [*quantised(3, 8), *quantised(8), SCALE, MIDDLE], **ONE_STEP),
    microsoft("QLinearMul", [*quantised(3, 8), *quantised(8), SCALE, MIDDLE], **ONE_STEP),
    microsoft("QLinearSigmoid", [*quantised(3, 8), SCALE / 6, np.uint8(0)], **ONE_STEP),
    microsoft("QLinearLeakyRelu", [*quantised(3, 8), SCALE, MIDDLE], alpha=0.3, **ONE_STEP),
    microsoft("QLinearGlobalAveragePool", [*quantised(2, 3, 4, 5), SCALE, MIDDLE], channels_last=1, **ONE_STEP),
    microsoft("QLinearAveragePool", [*quantised(2, 3, 4, 5), SCALE, MIDDLE], kernel_shape=[2, 2], **ONE_STEP),
    microsoft("QLinearConcat", [SCALE * 2, MIDDLE, *quantised(2, 3), *quantised(2, 4)], axis=1, **ONE_STEP),
    microsoft("QLinearWhere", [PADDING > 0, *quantised(2, 5), *quantised(5), SCALE, MIDDLE], **ONE_STEP),
    microsoft("QGemm", [*quantised(3, 32), *WEIGHTS, np.zeros(8, np.int8), i32(range(8)) * 99], alpha=0.5),
    microsoft("MatMulIntegerToFloat", [steps(3, 32), WEIGHTS[0], SCALE, WEIGHTS[1], MIDDLE, None, noise(8)]),
    microsoft("DynamicQuantizeMatMul", [TOKENS, *WEIGHTS, None, noise(8)]),
    microsoft(
        "QAttention",
        [steps(2, 5, 32), steps(32, 96, dtype=np.int8), noise(96), SCALE, SCALE / 9, PADDING, np.uint8(60), np.int8(0)],
        num_heads=4,
    ),
    microsoft(
        "DynamicQuantizeLSTM",
        [
            TOKENS[0, :, None],  # how ONNX Runtime rounds a batch depends on its threads
            *(steps(1, n, 12, dtype=np.int8) for n in (32, 3)),
            *[None] * 5,
            *[f32(0.003), np.zeros(1, np.int8)] * 2,
        ],
        3,
        hidden_size=3,
    ),
    microsoft(
        "MatMulNBits",
        [TOKENS, steps(6, 2, 8) * 2 + 1, abs(noise(12)), steps(6), None, noise(6)],
        K=32,
        N=6,
        bits=4,
        block_size=16,
        atol=1e-4,
    ),
    microsoft("GatherBlockQuantized", [steps(9, 16), ints([1, 8, -2]), noise(9, 2)], block_size=16),
    microsoft("GatherBlockQuantized", [steps(9, 16), ints(1, 8), noise(9, 2), steps(9, 1)], block_size=16),
]


@pytest.mark.parametrize(("model", "feeds", "atol"), STANDARD + FUSED + ATTENTION + QUANTISED)
def test_agrees_with_onnxruntime(model, feeds, atol):
    assert_like_onnxruntime(model, feeds, atol)


def test_a_cache_that_is_a_buffer_is_written_at_each_length():
    model, feeds, _ = group_query(1, 9, [4, 7]).values
    y, keys, _ = run(model, **feeds)
    for row, length in enumerate([4, 7]):
        alone = {name: x[row : row + 1] if x.ndim else i32(length) for name, x in feeds.items()}
        alone |= {name: alone[name][:, :, : length - 1] for name in ("x3", "x4")}
        single, _ = one_node("com.microsoft.GroupQueryAttention", list(alone.values()), 3, num_heads=4, kv_num_heads=2)
        expected, grown, _ = run(single, **alone)
        np.testing.assert_allclose(y[row], expected[0], atol=1e-5)
        np.testing.assert_array_equal(keys[row, :, :length], grown[0])


def test_slopes_are_for_each_channel_before_opset_7():
    model, feeds = one_node("PRelu", [-np.ones((1, 2, 2, 2), np.float32), f32(1, 2)], opset=6)
    assert run(model, **feeds)[0].ravel().tolist() == [-1] * 4 + [-2] * 4


def test_batch_norm_with_blank_outputs_does_not_train():
    model, feeds = one_node("BatchNormalization", [IMAGE, *np.ones((4, 4), "f")], ["y", "", "", "", ""], opset=9)
    np.testing.assert_allclose(run(model, **feeds)[0], IMAGE, atol=1e-4)


def test_batch_norm_of_a_vector_keeps_its_dtype_and_trains():
    model, feeds = one_node("BatchNormalization", [np.float16([1, 3]), *np.ones((4, 1), "f")], 3, training_mode=1)
    y, mean, _ = run(model, **feeds)
    assert y.dtype == np.float16
    np.testing.assert_allclose([*y, *mean], [0, 2, 1.1], atol=1e-3)


def test_a_negative_constant_has_the_phase_pi():
    model, feeds = one_node("STFT", [-np.ones((1, 20, 1), np.float32), np.int64(5), None, np.int64(20)])
    real, imaginary = run(model, **feeds)[0][0, 0, 0]
    assert real == -20 and 0 < imaginary < 1e-10


def test_draws_are_independent_and_of_the_right_distribution():
    model = parse(
        """(float[N, 2] logits) => (float[?] a, float[?] b, float[?] c, int32[N, ?] d, float[?] e) {
        a = RandomNormal<shape=[20000], mean=3.0, scale=2.0>()
        b = RandomNormal<shape=[20000], mean=3.0, scale=2.0>()
        c = RandomUniformLike<low=-1.0, high=5.0, seed=7.0>(a)
        d = Multinomial<sample_size=20000>(logits)
        quarter = ConstantOfShape<value=float[1] {0.25}>(count)
        e = Bernoulli(quarter) }""",
        count=ints(20000),
    )
    logits = np.log(f32([1, 3]))
    (a, b, c, d, e), again = run(model, logits=logits), run(model, logits=logits)
    moments = [a.mean(), a.std(), np.corrcoef(a, b)[0, 1], np.corrcoef(a, again[0])[0, 1], c.mean(), c.min(), c.max()]
    np.testing.assert_allclose(moments, [3, 2, 0, 0, 2, -1, 5], atol=0.12)  # over 8 standard errors
    np.testing.assert_allclose([d.mean(), e.mean()], [0.75, 0.25], atol=0.03)
    np.testing.assert_array_equal(c, again[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_softmax_keeps_a_tiny_log_probability(dtype):
    model, feeds = one_node("LogSoftmax", [np.array([[0, -40, -41], [5, 5, -np.inf]], dtype)])
    expected = [[-np.exp(-40) - np.exp(-41), -40, -41], [-np.log(2), -np.log(2), -np.inf]]
    np.testing.assert_allclose(run(model, **feeds)[0], expected, rtol=1e-5)


@pytest.mark.skipif(not defs.has("DequantizePacked"), reason="needs a newer onnx")
@pytest.mark.parametrize("name", FORMATS)
def test_packed_formats(name):
    packed = np.random.default_rng(0).integers(0, 256, 4 * FORMATS[name][0], np.uint8)
    shape = [2, 512 if name.endswith("_k") else 64]
    model, feeds = one_node("DequantizePacked", [packed], opset=29, format=name, shape=shape)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)[0]
    np.testing.assert_allclose(run(model, **feeds)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", ["", ", z"])
def test_embeddings_that_are_tied_to_the_logits_are_held_once(bits, zero_points):
    text = f"""(int64[1, n] ids) => (float[1, n, 96] x, float[1, n, 500] logits) {{
        table = Reshape(w, flat)
        x = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(table, ids, s{zero_points})
        logits = com.microsoft.MatMulNBits<K=96, N=500, bits={bits}, block_size=32>(x, w, s{zero_points})
    }}"""
    weights = {"w": steps(500, 3, 4 * bits), "s": noise(500, 3) / 2**bits, "z": steps(500, -(-3 * bits // 8))}
    model, ids = parse(text, flat=ints(500, -1), **weights), ints([0, 499, -3, 64])
    assert_like_onnxruntime(model, {"ids": ids})
    loaded = gx.load(model)
    taken, multiplied = (loaded.runner([name]).prepare([ids])[0].plan for name in ("x", "logits"))
    assert taken.holdings and taken.holdings == multiplied.holdings
