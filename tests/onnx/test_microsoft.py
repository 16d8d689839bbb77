"""The com.microsoft operators of recent language models, and the plain ones, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphexec as gx
from graphexec.onnx.file.document import Node
from graphexec.onnx.registry import OPERATORS
from tests.arrays import noise
from tests.onnx.models import assert_like_onnxruntime, ints, one_node, run

EXPERTS, WIDE = 5, 32
TOKENS, LOGITS = noise(2, 7, WIDE), noise(14, EXPERTS)
COS, SIN = np.cos(noise(64, 8)), np.sin(noise(64, 8))
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


def case(operator, inputs, outputs=1, fed=99, **attributes):
    """Inputs after the first `fed` are initializers."""
    model, feeds = one_node(f"com.microsoft.{operator}", inputs, outputs, **attributes)
    for info in list(model.graph.input[fed:]):
        model.graph.initializer.append(numpy_helper.from_array(feeds.pop(info.name), info.name))
        model.graph.input.remove(info)
    return pytest.param(model, feeds, id=operator)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def moe(logits=LOGITS, gates=1, fed=2, **attributes):
    first = [noise(EXPERTS, gates * 48, WIDE) / 4, noise(EXPERTS, gates * 48)]
    second = [noise(EXPERTS, WIDE, 48) / 8, noise(EXPERTS, WIDE)]
    return case("MoE", [TOKENS, logits, *first, *second], fed=fed, k=2, **attributes)


def qmoe(bits=4, blocks=(), has_zeros=False, routing=None, **attributes):
    layers, zeros = [], []
    for columns in (2 * WIDE, WIDE):
        scales = abs(noise(EXPERTS, columns, *blocks)) / 2**bits
        layers += [random_bytes(EXPERTS, columns, WIDE * bits // 8), scales, noise(EXPERTS, columns)]
        zeros += [random_bytes(*scales.shape[:-1], scales.shape[-1] * bits // 8) if has_zeros else None]
    attributes |= {"block_size": WIDE // blocks[0]} if blocks else {}
    inputs = [TOKENS, LOGITS, *layers, None, None, None, *zeros, None, routing]
    return case("QMoE", inputs, fed=2, k=3, expert_weight_bits=bits, **SWIGLU, **attributes)


def linear_attention(rule, q_heads, k_heads, heads, decays=1, past=True):
    q, k, v = noise(2, 5, q_heads * 8), noise(2, 5, k_heads * 8, seed=1) / 3, noise(2, 5, heads * 6)
    decay = -abs(noise(2, 5, heads * decays, seed=2)) if "gated" in rule else None
    beta = abs(noise(2, 5, heads, seed=3)) / 3 if "delta" in rule else None
    inputs = [q, k, v, noise(2, heads, 8, 6) if past else None, decay, beta]
    return case("LinearAttention", inputs, 2, q_num_heads=q_heads, kv_num_heads=heads, update_rule=rule)


def multimodal_rope(x, **attributes):
    positions = np.random.default_rng(0).integers(0, 64, (3, 2, 5))
    return case("MRotaryEmbedding", [x, positions, COS, SIN], mrope_section=[4, 3, 1], **attributes)


def n_bits(*rest, **attributes):
    inputs = [noise(3, 64), random_bytes(8, 2, 16), noise(8, 2) / 8, *rest]
    return case("MatMulNBits", inputs, fed=1, K=64, N=8, block_size=32, **attributes)


def fused_gemm(activation, **attributes):
    return case("FusedGemm", [noise(3, 4), noise(4, 5), noise(5)], activation=activation, **attributes)


STEPS = [np.float32(0.05), np.uint8(128)]
CASES = [
    *(moe(activation_type=name) for name in ("relu", "gelu", "silu", "identity")),
    moe(gates=2, **SWIGLU, activation_alpha=1.7, activation_beta=1.0, swiglu_limit=0.8, normalize_routing_weights=1),
    moe(np.round(LOGITS), activation_type="relu"),
    moe(fed=6, activation_type="relu"),
    qmoe(),
    qmoe(8),
    qmoe(2, (2,)),
    qmoe(4, (2,), has_zeros=True),
    qmoe(4, has_zeros=True),
    qmoe(routing=abs(noise(14, EXPERTS, seed=1))),
    qmoe(routing=abs(noise(14, EXPERTS, seed=1)), normalize_routing_weights=1),
    linear_attention("linear", 2, 2, 2, past=False),
    linear_attention("gated", 4, 2, 2, decays=8),
    linear_attention("delta", 2, 2, 2),
    linear_attention("gated_delta", 2, 2, 4),
    case("LinearAttentionGate", [noise(2, 5, 4) * 9, noise(4), noise(4, seed=1), noise(2, 5, 4, seed=1)], 2),
    case("CausalConvWithState", [noise(2, 6, 1), noise(6, 1, 4), noise(6), noise(2, 6, 3)], 2, activation="silu"),
    case("CausalConvWithState", [noise(2, 5, 2, 3), noise(6, 1, 3)], 2, channels_last=1, dilation=2),
    case("GatedRMSNorm", [noise(2, 3, 16), noise(8), noise(2, 3, 16, seed=1)]),
    case("GatedRMSNorm", [noise(3, 8), noise(8), noise(3, 8, seed=1)], activation="sigmoid", epsilon=0.5),
    case("GatedAdd", [noise(3, 8), noise(3, 8, seed=1), noise(3, 1)]),
    multimodal_rope(noise(2, 5, 32), num_heads=2),
    multimodal_rope(noise(2, 3, 5, 16), mrope_layout=1, interleaved=1, scale=0.5),
    multimodal_rope(noise(2, 5, 48), num_heads=2, rotary_embedding_dim=16, mrope_layout=1),
    n_bits(weight_prepacked=0),
    n_bits(None, np.arange(64, dtype=np.int32) % 2),
    n_bits(noise(8, 2, seed=1), np.arange(64, dtype=np.int32) % 2, noise(8)),
    fused_gemm("Selu", activation_alpha=1.5, activation_gamma=2.0),
    fused_gemm("HardSigmoid", activation_alpha=0.3, activation_beta=0.4),
    fused_gemm("ParametricSoftplus", activation_alpha=0.3, activation_beta=0.4),
    fused_gemm("Softsign"),
    case("ScaledSiLU", [noise(3, 8)], alpha=0.5),
    case("Range", [np.int64(1), np.int64(7), np.int64(2)]),
    case("Range", [np.float32([0.5]), np.float32([4])]),
    case("ExpandDims", [noise(2, 3), np.int32(-2)]),
    case("GatherND", [noise(3, 4), ints(2, 1, 0, 3).reshape(2, 2)]),
    case("Pad", [noise(2, 3), ints(0, 1, 2, 0), np.float32([3])]),
    case("UnfoldTensor", [noise(2, 9, 3)], dim=1, size=4, step=2),
    case("MatMulInteger16", [np.int16([[-32768, 300]]), np.int16([[-32768], [7]])]),
    case("Inverse", [noise(2, 3, 3) + 3 * np.eye(3, dtype=np.float32)]),
    case("Unique", [np.float32([2, 1, 1, 3, 2, 1])], 3),
    case("NhwcMaxPool", [random_bytes(1, 6, 7, 3)], kernel_shape=[2, 3], strides=[2, 1]),
    case("QLinearConv", [random_bytes(1, 4, 4, 3), *STEPS, random_bytes(2, 3, 1, 1), *STEPS * 2], channels_last=1),
]


@pytest.mark.parametrize(("model", "feeds"), CASES)
def test_like_onnxruntime(model, feeds):
    assert_like_onnxruntime(model, feeds, atol=1e-4)


@pytest.mark.parametrize(("tokens", "total"), [(40, 40), (1, 50)])
def test_sparse_attention(tokens, total):
    """ONNX Runtime runs it only on bound buffers, so it is compared with dense attention under the same mask."""
    masks = np.tril(np.array([np.eye(4) + np.eye(4, k=-2), np.eye(4) + (np.arange(4) == 0)], bool))
    row_starts = np.pad(masks.sum(2).cumsum(1), [(0, 0), (1, 0)]).astype(np.int32)
    columns = np.int32([np.pad(mask.nonzero()[1], (0, 7 - mask.sum()), constant_values=-1) for mask in masks])
    seen = np.tile(masks.repeat(16, 1).repeat(16, 2), (2, 1, 1))[None, :, total - tokens : total, :total]
    shared = [noise(1, tokens, 64), *noise(2, 1, tokens, 32), *noise(2, 1, 2, 64, 16)]
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    sparse = [*shared, row_starts, columns, np.int32(total), np.int32([total]), COS, SIN]
    dense = [*shared, np.int32([total - 1]), np.int32(total), COS, SIN, None, np.where(seen, 0, -1e9).astype("f")]
    model, feeds = one_node("com.microsoft.SparseAttention", sparse, 3, sparse_block_size=16, **options)
    twin, twin_feeds = one_node("com.microsoft.GroupQueryAttention", dense, 3, **options)
    for got, expected in zip(run(model, **feeds), run(twin, **twin_feeds), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def test_groups_have_their_packed_zero_points():
    """ONNX Runtime ignores these where there is a g_idx."""
    weights = [np.zeros((1, 2, 16), np.uint8), np.float32([[1, 10]]), np.uint8([[0x21]]), np.arange(64, dtype="i") % 2]
    model, feeds = one_node("com.microsoft.MatMulNBits", [np.eye(64, dtype="f"), *weights], K=64, N=1, block_size=32)
    assert run(model, **feeds)[0].ravel().tolist() == [-1, -20] * 32


@pytest.mark.parametrize(("activation", "fusion"), [("geglu", 1), ("geglu", 2), ("swiglu", 2), ("silu", 0)])
def test_gated_experts_that_onnxruntime_runs_only_on_gpus(activation, fusion):
    x, (gates, ups, downs) = noise(14, WIDE), noise(3, EXPERTS, WIDE, WIDE) / 4
    fused = np.stack([gates, ups], 3 - fusion).reshape(EXPERTS, -1, WIDE)
    weights = [fused, None, downs] if fusion else [gates, None, downs, None, ups]
    options = {"activation_type": activation, "swiglu_fusion": fusion, "normalize_routing_weights": 1}
    model, feeds = case("MoE", [x, LOGITS, *weights], fed=2, **options).values
    best = LOGITS.argmax(1)
    gate, up = (np.einsum("tk,tnk->tn", x, stack[best]) for stack in (gates, ups))
    slope = np.sqrt(8 / np.pi) * (1 + 0.044715 * gate**2) if activation == "geglu" else 1
    expected = np.einsum("tk,tnk->tn", gate / (1 + np.exp(-slope * gate)) * up, downs[best])
    np.testing.assert_allclose(run(model, **feeds)[0], expected, atol=1e-4)


def test_no_attribute_is_refused_at_its_default():
    get_all_operator_schema = pytest.importorskip("onnxruntime.capi._pybind_state").get_all_operator_schema
    for schema in get_all_operator_schema():
        if operator := OPERATORS.get(f"{schema.domain}.{schema.name}") if schema.domain == "com.microsoft" else None:
            protos = {name: onnx.AttributeProto.FromString(a._default_value) for name, a in schema.attributes.items()}
            defaults = {name: onnx.helper.get_attribute_value(proto) for name, proto in protos.items() if proto.type}
            defaults = {name: x.decode() if isinstance(x, bytes) else x for name, x in defaults.items()}
            node = Node("", schema.domain, schema.name, 1, [], [], defaults)
            assert not operator.unsupported(node, ()), schema.name


def test_outputs_that_nothing_reads_are_not_refused():
    inputs = [noise(1, 3, 8), noise(1, 3, 8, seed=1), noise(8)]
    model, feeds = one_node("com.microsoft.SkipSimplifiedLayerNormalization", inputs, 4)
    with pytest.raises(gx.errors.UnsupportedError, match="statistics"):
        gx.load(model)
    del model.graph.output[1:3]
    assert_like_onnxruntime(model, feeds)
