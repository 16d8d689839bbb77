"""Twelve PyTorch modules of modest size and seeded weights, each with inputs at three sizes."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import Tensor, nn

from tools.zoo.networks import UNet

_VOCABULARY = 8000


class Case(NamedTuple):
    make_module: Callable[[], nn.Module]
    make_input: Callable[..., Tensor]
    shapes: list[tuple[int, ...]]  # the first is the one that is timed

    def build(self) -> tuple[nn.Module, list[Tensor]]:
        torch.manual_seed(0)
        module = self.make_module().eval()
        for name, tensor in module.state_dict().items():
            if name.endswith(("bias", "running_mean")):  # fresh ones are zeros, which a compiler could drop
                tensor.normal_(0, 0.1)
        return module, [self.make_input(shape) for shape in self.shapes]


def _from_config(model: str, config: str, **settings: object) -> Callable[[], nn.Module]:
    return lambda: getattr(transformers, model)(getattr(transformers, config)(**settings))


def _text(model: str, config: str, **settings: object) -> Case:
    module = _from_config(model, config, vocab_size=_VOCABULARY, use_cache=False, **settings)
    return Case(module, functools.partial(torch.randint, _VOCABULARY), [(2, 128), (3, 50), (5, 17)])


def _pictures(module: Callable[[], nn.Module], sides: tuple[int, int, int] = (224, 160, 96)) -> Case:
    shapes = [(batch, 3, side, side) for batch, side in zip((1, 2, 4), sides, strict=True)]
    return Case(module, torch.randn, shapes)


def _layers(width: int, count: int) -> dict[str, int]:
    heads = width // 64
    return {
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": count,
        "num_attention_heads": heads,
    }


def _perceptron() -> nn.Module:
    return nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(512, 512), nn.LayerNorm(512), nn.GELU())))


def _dilated_convolutions() -> nn.Module:
    blocks = [(nn.Conv1d(128, 128, 5, padding=2 * gap, dilation=gap), nn.LeakyReLU()) for gap in (1, 2, 4, 8)]
    return nn.Sequential(*(layer for block in blocks for layer in block))


def _encoder() -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True), 4)


CASES = {
    "bert": _text("BertModel", "BertConfig", **_layers(384, 6)),
    "gpt2": _text("GPT2LMHeadModel", "GPT2Config", n_embd=384, n_layer=4, n_head=6, bos_token_id=0, eos_token_id=0),
    "llama": _text("LlamaForCausalLM", "LlamaConfig", num_key_value_heads=2, **_layers(384, 4)),
    "t5": _text("T5EncoderModel", "T5Config", num_layers=4),
    "vit": _pictures(_from_config("ViTModel", "ViTConfig", **_layers(384, 4)), (224, 224, 224)),
    "resnet18": _pictures(
        _from_config(
            "ResNetModel", "ResNetConfig", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
        )
    ),
    "mobilenet": _pictures(
        _from_config("MobileNetV2Model", "MobileNetV2Config", tf_padding=False, initializer_range=0.1)
    ),
    "convnext": _pictures(
        _from_config("ConvNextModel", "ConvNextConfig", depths=[1, 1, 3, 1], layer_scale_init_value=0.5)
    ),
    "unet": _pictures(lambda: UNet(3, 32, 64, 128), (128, 96, 64)),
    "perceptron": Case(_perceptron, torch.randn, [(256, 512), (33, 512), (5, 512)]),
    "dilated": Case(_dilated_convolutions, torch.randn, [(1, 128, 2000), (2, 128, 500), (3, 128, 77)]),
    "encoder": Case(_encoder, torch.randn, [(4, 100, 256), (2, 50, 256), (3, 17, 256)]),
}
