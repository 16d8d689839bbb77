"""The zoo's architectures in PyTorch. Each is made with trained weights from the model hub, or with seeded ones."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tools.zoo.inputs import (
    CACHE_NAMES,
    Feeds,
    decoder_step,
    images,
    noise,
    noise_cache,
    tokens,
    transcription_step,
    translation,
)

FREE = torch.export.Dim.DYNAMIC
BATCH, SENTENCES = {0: "batch"}, {0: "batch", 1: "seq"}


@dataclass
class Network:
    module: nn.Module  # takes the inputs in order, and returns the outputs in order
    example: Feeds
    varying: Sequence[dict[int, Any]]  # the axes of each input
    outputs: Sequence[str] = ("out",)

    def export(self, target: Path) -> None:
        torch.onnx.export(
            self.module.eval(),
            tuple(map(torch.from_numpy, self.example.values())),
            target,
            input_names=list(self.example),
            output_names=list(self.outputs),
            dynamic_shapes=(tuple(self.varying),),
            external_data=False,
            verbose=False,
        )


class FirstOutput(nn.Module):
    def __init__(self, net: nn.Module, keywords: Sequence[str]) -> None:
        super().__init__()
        self.net, self.keywords = net, keywords

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return (self.net(**dict(zip(self.keywords, inputs, strict=True)))[0],)


class Plain(nn.Sequential):
    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return (super().forward(*inputs),)


class DecoderStep(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = self.net(input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(part for layer in out.past_key_values.layers for part in (layer.keys, layer.values))


class TranscriptionStep(nn.Module):
    """Whisper's decoder. Each layer caches the keys and values of the text, then those of the sound."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        ids, *past = inputs
        text, sound = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // 4):
            text.update(*past[4 * layer : 4 * layer + 2], layer)
            sound.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        unread = torch.zeros(ids.shape[0], 1500, 384)  # the cache holds all that is needed of the encoder's output
        cache = transformers.EncoderDecoderCache(text, sound)
        logits = self.net(decoder_input_ids=ids, encoder_outputs=(unread,), past_key_values=cache).logits
        return logits, *(part for layer in text.layers for part in (layer.keys, layer.values))


class Suppression(nn.Module):
    """The end of a one-stage detector: each cell proposes a box and scores, and the best boxes are kept."""

    def forward(self, cells: Tensor) -> Tensor:
        rows, columns = torch.meshgrid(torch.arange(cells.shape[2]), torch.arange(cells.shape[3]), indexing="ij")
        centres = cells[:, :2].sigmoid() + torch.stack([columns, rows])
        boxes = torch.cat([centres, cells[:, 2:4].sigmoid() * 12], 1).flatten(2).transpose(1, 2)
        inputs = boxes, cells[:, 4:].sigmoid().flatten(2), torch.tensor([20]), torch.tensor([0.45]), torch.tensor([0.6])
        options = {"dtype": torch.int64, "shape": (0, 3), "version": 11}
        return torch.onnx.ops.symbolic("NonMaxSuppression", inputs, {"center_point_box": 1}, **options)


class UNet(nn.Module):
    """One level, around the levels below it."""

    def __init__(self, channels: int, width: int, *deeper: int) -> None:
        super().__init__()
        self.before = self._convolutions(channels, width)
        self.below = self.after = None
        if deeper:
            self.below = nn.Sequential(
                nn.MaxPool2d(2), UNet(width, *deeper), nn.ConvTranspose2d(deeper[0], width, 2, 2)
            )
            self.after = self._convolutions(2 * width, width)

    @staticmethod
    def _convolutions(channels: int, width: int) -> nn.Module:
        blocks = [(nn.Conv2d(n, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()) for n in (channels, width)]
        return nn.Sequential(*blocks[0], *blocks[1])

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        return self.after(torch.cat([x, self.below(x)], 1)) if self.below and self.after else x


def settled(net: nn.Module, pictures: Feeds | None = None) -> nn.Module:
    """Make fresh weights behave like trained ones: no bias is zero, and batch norms have statistics that fit."""
    norms = [layer for layer in net.modules() if isinstance(layer, nn.BatchNorm2d)]
    with torch.no_grad():
        for layer in norms:
            layer.momentum = 1.0
            layer.weight.fill_(0.5)  # off the chaotic regime, where rounding errors explode
            layer.bias.fill_(0.5)
        if norms:
            net.train()(*map(torch.from_numpy, (pictures or images(8)).values()))
        else:
            for vector in (parameter for parameter in net.parameters() if parameter.ndim == 1):
                vector += 0.02 * torch.randn_like(vector)
    return net.eval()


def untrained(kind: str, **config: Any) -> nn.Module:
    architecture = getattr(transformers, kind)
    return settled(architecture(architecture.config_class(num_labels=1000, **config)))


def trained(kind: str, repository: str, **options: Any) -> nn.Module:
    return getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, **options)


def first_output(net: nn.Module, example: Feeds, varying: dict[int, str] = BATCH) -> Network:
    return Network(FirstOutput(net, list(example)), example, [varying] * len(example))


def classifier(family: str, height: int = 224, width: int = 224, **config: Any) -> Network:
    return first_output(untrained(f"{family}ForImageClassification", **config), images(2, height, width))


def tiny_mlp(seeded: bool) -> Network:
    layers = Plain(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8))
    return Network(layers, {"x": noise(2, 32)}, [BATCH])


def resnet50(seeded: bool) -> Network:
    if seeded:
        return classifier("ResNet")
    return first_output(trained("ResNetForImageClassification", "microsoft/resnet-50"), images(2))


def vit(seeded: bool) -> Network:
    if seeded:
        return classifier("ViT")
    return first_output(trained("ViTForImageClassification", "google/vit-base-patch16-224"), images(2))


def bert(seeded: bool) -> Network:
    net = untrained("BertModel") if seeded else trained("BertModel", "google-bert/bert-base-uncased")
    return first_output(net, tokens(2, 16), SENTENCES)


def minilm(seeded: bool) -> Network:
    config = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    net = untrained("BertModel", **config) if seeded else trained("BertModel", "sentence-transformers/all-MiniLM-L6-v2")
    return first_output(net, tokens(2, 16, types=True), SENTENCES)


def whisper_encoder(seeded: bool) -> Network:
    net = untrained("WhisperModel") if seeded else trained("WhisperModel", "openai/whisper-tiny")
    return first_output(net.encoder, {"input_features": noise(2, 80, 3000)})


def smollm(seeded: bool) -> Network:
    config = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    config |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
    if seeded:
        net = untrained("LlamaForCausalLM", attn_implementation="eager", **config)
    else:
        net = trained("LlamaForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", attn_implementation="eager")
    varying = [{0: FREE, 1: FREE}] * 3 + [{0: FREE, 2: FREE}] * len(CACHE_NAMES)
    outputs = ["logits", *(f"present.{name}" for name in CACHE_NAMES)]
    return Network(DecoderStep(net), decoder_step(3, noise_cache(2, 5)), varying, outputs)


def unet(seeded: bool) -> Network:
    example = images(2, 168, 232)
    return Network(settled(Plain(UNet(3, 24, 48, 96, 192), nn.Conv2d(24, 5, 1)), example), example, [BATCH])


def swin(seeded: bool) -> Network:
    """Its windows export only at a fixed batch size."""
    return first_output(untrained("SwinForImageClassification", attn_implementation="eager"), images(1, 196, 252), {})


def whisper_decoder(seeded: bool) -> Network:
    kind = "WhisperForConditionalGeneration"
    net = untrained(kind) if seeded else trained(kind, "openai/whisper-tiny")
    varying = [{}] + [{2: FREE}, {2: FREE}, {}, {}] * 4
    outputs = ["logits", *(f"present.{name}" for name in CACHE_NAMES[:8])]
    return Network(TranscriptionStep(net), transcription_step(5), varying, outputs)


def t5(seeded: bool) -> Network:
    kind = "T5ForConditionalGeneration"
    options = {"use_cache": False, "attn_implementation": "eager"}
    net = untrained(kind, **options) if seeded else trained(kind, "google-t5/t5-small", **options)
    return Network(FirstOutput(net, list(example := translation(2, 16, 9))), example, [{0: FREE, 1: FREE}] * 3)


def detr(seeded: bool) -> Network:
    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return first_output(untrained("DetrForObjectDetection", backbone_config=backbone), images(2, 480, 640))


def detector(seeded: bool) -> Network:
    layers, example = [], images(2, 416, 416)
    for channels, width in itertools.pairwise([3, 16, 32, 64, 128]):
        for convolution in (nn.Conv2d(channels, width, 3, 2, 1), nn.Conv2d(width, width, 3, 1, 1)):
            layers += [convolution, nn.BatchNorm2d(width), nn.SiLU()]
    return Network(
        Plain(settled(nn.Sequential(*layers), example), nn.Conv2d(128, 84, 1), Suppression()), example, [BATCH]
    )


def text_model(kind: str, **config: Any) -> Network:
    return first_output(untrained(kind, **config), tokens(2, 16), SENTENCES)


_EFFICIENTNET_B0 = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280, "initializer_range": 0.1}

_SMALL_QWEN2 = {"vocab_size": 20000, "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 4}
_SMALL_QWEN2 |= {"num_attention_heads": 14, "num_key_value_heads": 2, "use_cache": False}
NETWORKS: dict[str, Callable[[bool], Network]] = {
    **{build.__name__: build for build in (tiny_mlp, resnet50, vit, bert, minilm, whisper_encoder, smollm)},
    **{build.__name__: build for build in (whisper_decoder, t5, detr, detector)},
    # These have seeded weights either way.
    "resnet18": lambda _: classifier("ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    "mobilenetv2": lambda _: classifier("MobileNetV2", tf_padding=False),
    "unet": unet,
    "convnext": lambda _: classifier("ConvNext", 200, 264, layer_scale_init_value=0.3),
    "efficientnet": lambda _: classifier("EfficientNet", 231, 187, **_EFFICIENTNET_B0),
    "regnet": lambda _: classifier("RegNet", 209, 241, hidden_sizes=[48, 120, 336, 888], groups_width=24),
    "swin": swin,
    "dinov2": lambda _: classifier("Dinov2", 238, 238, image_size=238, hidden_size=384, num_attention_heads=6),
    "distilbert": lambda _: text_model("DistilBertModel"),
    "gpt2": lambda _: text_model("GPT2LMHeadModel", n_layer=6, use_cache=False),
    "t5_encoder": lambda _: text_model("T5EncoderModel", attn_implementation="eager"),
    "wav2vec2": lambda _: first_output(untrained("Wav2Vec2ForCTC"), {"input_values": noise(2, 43210)}),
    "mobilenetv1": lambda _: classifier("MobileNetV1", 211, 243),
    "segformer": lambda _: classifier("Segformer", 203, 277),
    "poolformer": lambda _: classifier("PoolFormer", 181, 199, layer_scale_init_value=0.3),
    "electra": lambda _: text_model("ElectraModel"),
    "qwen2": lambda _: text_model("Qwen2Model", **_SMALL_QWEN2),
}


def network(name: str, seeded: bool) -> Network:
    torch.manual_seed(0)
    return NETWORKS[name](seeded)


def load(model: Path, threads: int, seeded: bool) -> Callable[[Feeds], list[Any]]:
    """Eager PyTorch as an engine of the race, on the network that `model` was exported from."""
    torch.set_num_threads(threads)
    module = network(model.stem, seeded).module.eval()

    @torch.inference_mode()
    def run(feeds: Feeds) -> list[Any]:
        return [output.numpy() for output in module(*map(torch.from_numpy, feeds.values()))]

    return run
