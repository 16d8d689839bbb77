"""A decoder of two layers, with its KV cache spelled in each of the usual ways."""

import numpy as np

from tests.arrays import noise
from tests.onnx.models import ints, parse

VOCABULARY = 260
SPELLINGS = ["Concat", "Attention", "GroupQueryAttention"]

_PREAMBLE = """
    words = Gather(table, input_ids) places = Gather(table, position_ids) x0 = Add(words, places)
    total = Shape<start=1>(attention_mask) count = Shape<start=1>(input_ids)
    total32 = Cast<to=6>(total) sums = ReduceSum<keepdims=0>(attention_mask, one) last = Sub(sums, one)
    last32 = Cast<to=6>(last) end = Squeeze(total) first = Sub(total, count) begin = Squeeze(first)
    step = Squeeze(one) zero = Sub(step, step) keys = Range(zero, end, step) rows = Range(begin, end, step)
    queries = Unsqueeze(rows, one) seen = LessOrEqual(keys, queries)
"""
_PROJECTIONS = "q# = MatMul(x#, wq#) k# = MatMul(x#, wk#) v# = MatMul(x#, wv#) "
_LAYERS = {
    "Concat": """
        qs# = Reshape(q#, heads) ks# = Reshape(k#, heads) vs# = Reshape(v#, heads)
        qh# = Transpose<perm=[0,2,1,3]>(qs#) kh# = Transpose<perm=[0,2,1,3]>(ks#) vh# = Transpose<perm=[0,2,1,3]>(vs#)
        present_#_key = Concat<axis=2>(past_#_key, kh#) present_#_value = Concat<axis=2>(past_#_value, vh#)
        kt# = Transpose<perm=[0,1,3,2]>(present_#_key) s# = MatMul(qh#, kt#) t# = Mul(s#, scale)
        m# = Where(seen, t#, fill) p# = Softmax(m#) o# = MatMul(p#, present_#_value)
        j# = Transpose<perm=[0,2,1,3]>(o#) y# = Reshape(j#, merged)
    """,
    "Attention": """
        y#, present_#_key, present_#_value = Attention<is_causal=1, q_num_heads=2, kv_num_heads=1>(
            q#, k#, v#, "", past_#_key, past_#_value)
    """,
    "GroupQueryAttention": """
        y#, present_#_key, present_#_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            q#, k#, v#, past_#_key, past_#_value, last32, total32)
    """,
}


def decoder(spelling, dtype="float32", ending="logits = MatMul(x2, head)"):
    element = {"float32": "float", "float16": "float16"}[dtype]
    width = 16 if spelling == "Concat" else "kv_cache_dim"
    caches = [f"{layer}_{part}" for layer in range(2) for part in ("key", "value")]
    inputs = "int64[batch, new] input_ids, int64[batch, total] attention_mask, int64[batch, new] position_ids"
    inputs += "".join(f", {element}[batch, 1, past, {width}] past_{name}" for name in caches)
    outputs = "".join(f", {element}[batch, 1, total, {width}] present_{name}" for name in caches)
    layers = [
        (_PROJECTIONS + _LAYERS[spelling]).replace("#", str(n)) + f" x{n + 1} = Add(x{n}, y{n}) " for n in range(2)
    ]
    weights = {"table": noise(VOCABULARY, 32), "head": noise(32, VOCABULARY, seed=1), "scale": 0.25, "fill": -np.inf}
    for seed, name in enumerate(["wq0", "wk0", "wv0", "wq1", "wk1", "wv1"], 2):
        weights[name] = noise(32, 32 if "q" in name else 16, seed=seed) / 6
    body = " ".join([_PREAMBLE, *layers, ending])
    return parse(
        f"({inputs}) => ({element}[batch, new, {VOCABULARY}] logits{outputs}) {{ {body} }}",
        opset=23,
        one=ints(1),
        heads=ints(0, 0, -1, 16),
        merged=ints(0, 0, 32),
        **{name: np.asarray(x, dtype) for name, x in weights.items()},
    )


def feeds(ids, start, end):
    """For the tokens from `start` to `end`."""
    return {
        "input_ids": ids[:, start:end],
        "attention_mask": np.ones((len(ids), end), np.int64),
        "position_ids": np.broadcast_to(np.arange(start, end) % VOCABULARY, (len(ids), end - start)),
    }


def empty_caches(batch, dtype="float32"):
    return {f"past_{n}_{part}": np.zeros((batch, 1, 0, 16), dtype) for n in range(2) for part in ("key", "value")}
