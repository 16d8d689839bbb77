"""Llamas with seeded 4-bit weights, as onnxruntime-genai's builder and llama.cpp's Q4_0 write them.

Speed does not depend on the weights' values, and writing them directly needs neither a download nor PyTorch.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tools.zoo.files import CACHE
from tools.zoo.inputs import Array

VOCABULARY = 49152
HEAD = 64
CONTEXT = 8192
BLOCK = 32


class Llama(NamedTuple):
    width: int
    layers: int
    key_heads: int
    hidden: int

    @property
    def heads(self) -> int:
        return self.width // HEAD

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each in a layer, by its name in GGUF."""
        cached = self.key_heads * HEAD
        rows = {"attn_q": self.width, "attn_k": cached, "attn_v": cached, "attn_output": self.width}
        rows |= {"ffn_gate": self.hidden, "ffn_up": self.hidden}
        return {name: (count, self.width) for name, count in rows.items()} | {"ffn_down": (self.width, self.hidden)}

    def step_bytes(self, context: int) -> float:
        """The least that a step reads: weights of 4.5 bits and a cache of 16."""
        weights = self.layers * sum(rows * columns for rows, columns in self.projections.values())
        return (weights + VOCABULARY * self.width) * 4.5 / 8 + self.layers * 2 * self.key_heads * HEAD * context * 2


LLAMAS = {"smollm": Llama(576, 30, 3, 1536), "1b": Llama(2048, 16, 8, 8192)}


def folder(name: str) -> Path:
    """With model.onnx, genai_config.json and model.gguf."""
    target = CACHE / "seeded" / f"llama_{name}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
            partial = Path(temporary, name)
            partial.mkdir()
            _write_onnx(LLAMAS[name], partial)
            _write_genai_config(LLAMAS[name], partial)
            _write_gguf(LLAMAS[name], partial)
            partial.rename(target)
    return target


def _quantised(rng: np.random.Generator, rows: int, columns: int) -> tuple[Array, Array]:
    """Nibbles, and scales that are exactly bfloat16, as those of a model trained in it are."""
    scales = rng.uniform(-0.3, 0.3, (rows, columns // BLOCK)) / columns**0.5
    nibbles = rng.integers(0, 256, (rows, columns // BLOCK, BLOCK // 2), np.uint8)
    return nibbles, scales.astype(ml_dtypes.bfloat16).astype(np.float32)


def _write_onnx(llama: Llama, path: Path) -> None:
    import onnx
    from onnx import numpy_helper

    rng = np.random.default_rng(0)
    angles = np.outer(np.arange(CONTEXT), 1e5 ** -np.linspace(0, 1, HEAD // 2, endpoint=False)).astype(np.float32)
    constants: dict[str, Any] = {"cos": np.cos(angles), "sin": np.sin(angles), "gain": np.ones(llama.width, np.float32)}
    constants |= {"axes": np.int64([1]), "one": np.int64(1), "table_shape": np.int64([VOCABULARY, -1])}

    def product(name: str, x: str, rows: int, columns: int) -> str:
        constants[f"{name}_w"], constants[f"{name}_s"] = _quantised(rng, rows, columns)
        options = f"K={columns}, N={rows}, bits=4, block_size={BLOCK}, accuracy_level=4"
        return f"{name} = com.microsoft.MatMulNBits<{options}>({x}, {name}_w, {name}_s)"

    norm = "com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>"
    attention = (
        f"com.microsoft.GroupQueryAttention<num_heads={llama.heads}, kv_num_heads={llama.key_heads}, do_rotary=1>"
    )
    nodes = [
        "lengths = ReduceSum<keepdims=0>(attention_mask, axes) lasts = Sub(lengths, one) last = Cast<to=6>(lasts)",
        "shape = Shape(attention_mask) keys = Gather(shape, one) total = Cast<to=6>(keys)",
        "table = Reshape(logits_w, table_shape)",
        f"x0 = com.microsoft.GatherBlockQuantized<bits=4, block_size={BLOCK}>(table, input_ids, logits_s)",
        "h0 = SimplifiedLayerNormalization<epsilon=1e-5>(x0, gain)",
    ]
    for n in range(llama.layers):
        nodes += [
            product(f"qkv{n}", f"h{n}", llama.width + 2 * llama.key_heads * HEAD, llama.width),
            f'a{n}, "present.{n}.key", "present.{n}.value" = {attention}',
            f'(qkv{n}, "", "", "past_key_values.{n}.key", "past_key_values.{n}.value", last, total, cos, sin)',
            product(f"o{n}", f"a{n}", llama.width, llama.width),
            f'm{n}, "", "", r{n} = {norm}(x{n}, o{n}, gain)',
            product(f"gate{n}", f"m{n}", llama.hidden, llama.width),
            product(f"up{n}", f"m{n}", llama.hidden, llama.width),
            f"g{n} = Sigmoid(gate{n}) s{n} = Mul(gate{n}, g{n}) u{n} = Mul(s{n}, up{n})",
            product(f"down{n}", f"u{n}", llama.width, llama.hidden),
            f'h{n + 1}, "", "", x{n + 1} = {norm}(r{n}, down{n}, gain)',
        ]
    # As with the builder's prune_lm_head, without which onnxruntime-genai would compute every row's logits.
    constants["final"] = np.int64([-1])
    nodes += [f"row = Gather<axis=1>(h{llama.layers}, final)", product("logits", "row", VOCABULARY, llama.width)]
    names = [f"{n}.{part}" for n in range(llama.layers) for part in ("key", "value")]
    inputs = ["int64[batch_size, sequence_length] input_ids", "int64[batch_size, total] attention_mask"]
    inputs += [f'float[batch_size, {llama.key_heads}, past, kv_cache_dim] "past_key_values.{name}"' for name in names]
    outputs = [f"float[batch_size, 1, {VOCABULARY}] logits"]
    outputs += [f'float[batch_size, {llama.key_heads}, total, kv_cache_dim] "present.{name}"' for name in names]
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> '
        f"llama ({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(nodes)} }}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    onnx.save(model, path / "model.onnx", save_as_external_data=True, location="model.onnx.data")


def _write_genai_config(llama: Llama, path: Path) -> None:
    decoder = {
        "filename": "model.onnx",
        "head_size": HEAD,
        "hidden_size": llama.width,
        "num_attention_heads": llama.heads,
        "num_hidden_layers": llama.layers,
        "num_key_value_heads": llama.key_heads,
    }
    model = {"type": "llama", "vocab_size": VOCABULARY, "context_length": CONTEXT, "decoder": decoder}
    model |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    search = {"max_length": CONTEXT, "past_present_share_buffer": True}
    (path / "genai_config.json").write_text(json.dumps({"model": model, "search": search}))


def _write_gguf(llama: Llama, path: Path) -> None:
    import gguf

    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path / "model.gguf", "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(llama.width)
    writer.add_block_count(llama.layers)
    writer.add_feed_forward_length(llama.hidden)
    writer.add_head_count(llama.heads)
    writer.add_head_count_kv(llama.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    matrices = {f"blk.{n}.{name}": shape for n in range(llama.layers) for name, shape in llama.projections.items()}
    for name, (rows, columns) in (matrices | {"token_embd": (VOCABULARY, llama.width)}).items():
        nibbles, scales = _quantised(rng, rows, columns)
        blocks = np.concatenate([scales.astype(np.float16)[..., None].view(np.uint8), nibbles], 2)
        writer.add_tensor(f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    for name in ["output", *(f"blk.{n}.{part}" for n in range(llama.layers) for part in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(llama.width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
