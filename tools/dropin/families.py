"""Tiny seeded language models of each family that onnxruntime-genai's builder exports for the CPU.

Left out are those that need code from a model's own repository, and Gemma 4's MoE, which ONNX Runtime does not load.
"""

import contextlib
import copy
import io
import sys
from pathlib import Path
from typing import Any

_TEXT = {
    "vocab_size": 256,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_WINDOWED = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
_HALF_ROTATED = {"hidden_size": 128, "head_dim": 32}  # ONNX Runtime rotates multiples of 16 features
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_CONVOLVED = {"layer_types": ["conv", "full_attention"]}
_MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
_LONG_ROPE = {"type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [2.0] * 8}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": _MROPE | {"mrope_interleaved": True, "partial_rotary_factor": 1.0},
}
_GEMMA_4 = _WINDOWED | {"global_head_dim": 32, "hidden_size_per_layer_input": 0, "num_global_key_value_heads": 1}
_GEMMA_4 |= {"attention_k_eq_v": True, "allow_global_per_layer_attribute_access": True}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 32, "intermediate_size": 32, "depth": 1, "num_heads": 2, "out_hidden_size": 64}


def _text(**changes: Any) -> dict[str, Any]:
    return _TEXT | changes


def _seeing(vision: dict[str, Any] | None, **changes: Any) -> dict[str, Any]:
    return {"text_config": _text(**changes), "vision_config": vision}


# The class in transformers, and its configuration
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "ernie": ("Ernie4_5ForCausalLM", _text()),
    "gemma": ("GemmaForCausalLM", _text()),
    "gemma2": ("Gemma2ForCausalLM", _text(**_WINDOWED)),
    "gemma3": ("Gemma3ForCausalLM", _text(**_WINDOWED)),
    "gemma3-vision": ("Gemma3ForConditionalGeneration", _seeing(_VISION, **_WINDOWED)),
    "gemma4": ("Gemma4UnifiedForConditionalGeneration", _seeing(None, **_GEMMA_4)),
    "gpt-oss": ("GptOssForCausalLM", _text(**_WINDOWED, **_EXPERTS)),
    "granite": ("GraniteForCausalLM", _text()),
    "granite-moe": (
        "GraniteMoeHybridForCausalLM",
        _text(**_EXPERTS, layer_types=["attention"] * 2, shared_intermediate_size=64, position_embedding_type="rope"),
    ),
    "hunyuan": ("HunYuanDenseV1ForCausalLM", _text()),
    "lfm2": ("Lfm2ForCausalLM", _text(**_CONVOLVED)),
    "lfm2-moe": (
        "Lfm2MoeForCausalLM",
        _text(**_CONVOLVED, num_dense_layers=1, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=64),
    ),
    "lfm2-vision": ("Lfm2VlForConditionalGeneration", _seeing(_VISION, **_CONVOLVED)),
    "llama": ("LlamaForCausalLM", _text()),
    "mistral": ("MistralForCausalLM", _text(sliding_window=8)),
    "mistral3": ("Mistral3ForConditionalGeneration", _seeing(_VISION)),
    "nemotron": ("NemotronForCausalLM", _text(**_HALF_ROTATED)),
    "olmo": ("OlmoForCausalLM", _text()),
    "phi": ("PhiForCausalLM", _text(**_HALF_ROTATED)),
    "phi3": ("Phi3ForCausalLM", _text(original_max_position_embeddings=128)),
    "phi3-long": ("Phi3ForCausalLM", _text(original_max_position_embeddings=14, rope_parameters=_LONG_ROPE)),
    "qwen2": ("Qwen2ForCausalLM", _text()),
    "qwen2.5-vision": ("Qwen2_5_VLForConditionalGeneration", _seeing(_QWEN_VISION, rope_parameters=_MROPE)),
    "qwen3": ("Qwen3ForCausalLM", _text()),
    "qwen3-vision": ("Qwen3VLForConditionalGeneration", _seeing(_QWEN_VISION, rope_parameters=_MROPE)),
    "qwen3.5": ("Qwen3_5ForConditionalGeneration", _seeing(_QWEN_VISION, **_DELTA_NET)),
    "qwen3.5-moe": (
        "Qwen3_5MoeForConditionalGeneration",
        _seeing(
            _QWEN_VISION,
            **_DELTA_NET,
            num_experts=4,
            num_experts_per_tok=2,
            moe_intermediate_size=64,
            shared_expert_intermediate_size=64,
        ),
    ),
    "smollm3": ("SmolLM3ForCausalLM", _text()),
    "whisper": (
        "WhisperForConditionalGeneration",
        {name: _TEXT[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")}
        | {f"{side}_{name}": 2 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
        | {"d_model": 64, "encoder_ffn_dim": 128, "decoder_ffn_dim": 128, "decoder_start_token_id": 1},
    ),
}


def _save_checkpoint(family: str, folder: Path) -> None:
    import tokenizers
    import torch
    import transformers

    class_name, configuration = FAMILIES[family]
    model_class = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**copy.deepcopy(configuration)))
    with torch.no_grad():
        for parameter in model.parameters():  # or biases and sinks would be 0, and norms 1
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    if family == "gpt-oss":
        _add_mxfp4_experts(folder / "model.safetensors")
    words = tokenizers.models.WordLevel({str(token): token for token in range(256)}, unk_token="0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)


def _mend(config: Any) -> None:
    """The builder reads Gemma's settings as older releases of transformers gave them."""
    text = config.get_text_config()
    if text.model_type.startswith("gemma4"):
        config.allow_global_per_layer_attribute_access = True
        text.update({name: _GEMMA_4[name] for name in ("global_head_dim", "num_global_key_value_heads")})
    if text.model_type == "gemma3_text":
        text.rope_parameters |= text.rope_parameters["full_attention"]
        text.rope_local_base_freq = text.rope_parameters["sliding_attention"]["rope_theta"]


def _add_mxfp4_experts(path: Path) -> None:
    """The builder takes GPT-OSS's quantised experts from the checkpoint."""
    import safetensors.torch
    import torch

    tensors = safetensors.torch.load_file(path)
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, depth, columns = tensors[name].shape
        tensors[f"{name}_blocks"] = torch.randint(256, (experts, columns, depth // 32, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 124, (experts, columns, depth // 32), dtype=torch.uint8)
    safetensors.torch.save_file(tensors, path)


def export(family: str, variant: str, folder: Path) -> list[Path]:
    """The family's ONNX files, which are built if `folder` lacks them.

    `variant` is a precision, and then any of the builder's extra options, with commas between.
    """
    precision, *extras = variant.split(",")
    checkpoint = folder / family / "checkpoint"
    output = folder / family / variant
    if not any(output.glob("*.onnx")):
        import onnxruntime_genai

        onnxruntime_genai.disable_telemetry_events()
        sys.path.append(str(Path(onnxruntime_genai.__file__).with_name("models")))  # it imports its parts by bare name
        from onnxruntime_genai.models import builder

        arguments = (None, str(checkpoint), str(output), precision, "cpu", str(folder / family / "cache"))
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            _save_checkpoint(family, checkpoint)
            options = builder.parse_extra_options(*arguments, ["hf_token=false", *extras])
            _mend(options["hf_details"]["hf_config"])
            builder.create_model(*arguments, **options)
    return sorted(output.glob("*.onnx"))
