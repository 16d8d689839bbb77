"""The networks of the groups `deployed` and `deployed_later`: seeded, of modest size, and traced at one shape."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from tools.zoo import custom_modules as custom
from tools.zoo.inputs import Feeds
from tools.zoo.networks import settled


class _Called(nn.Module):
    """Takes a network's inputs by position, and returns one tensor."""

    def __init__(self, net: nn.Module, call: Callable[..., Tensor]) -> None:
        super().__init__()
        self.net = net
        self.call = call

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.call(self.net, *inputs)


def _hub(kind: str, call: Callable[..., Tensor] = lambda net, x: net(x)[0], **config: Any) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        architecture = getattr(transformers, kind)
        return _Called(architecture(architecture.config_class(**config)), call)

    return make


def _diffuser(kind: str, call: Callable[..., Tensor], **config: Any) -> Callable[[], nn.Module]:
    def make() -> nn.Module:
        import diffusers

        return _Called(getattr(diffusers, kind)(**config), call)

    return make


def _layers(width: int, count: int) -> dict[str, int]:
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": count, "num_attention_heads": width // 64}


_STAGES = ["stage1", "stage2", "stage3", "stage4"]
MODULES: dict[str, Callable[[], nn.Module]] = {
    "yolo": custom.Yolo,
    "yolos": _hub("YolosForObjectDetection", image_size=[320, 416], **_layers(192, 12)),
    "deeplab": _hub("MobileNetV2ForSemanticSegmentation", output_stride=8, num_labels=21, initializer_range=0.1),
    "upernet": _hub(
        "UperNetForSemanticSegmentation",
        backbone_config=transformers.ConvNextConfig(
            depths=[1, 1, 3, 1], hidden_sizes=[96, 192, 384, 768], out_features=_STAGES
        ),
        hidden_size=128,
        num_labels=150,
        use_auxiliary_head=False,
    ),
    "sam_encoder": _hub("SamVisionModel", image_size=512, mlp_dim=1536, global_attn_indexes=[2], **_layers(384, 3)),
    "depth_anything": _hub("DepthAnythingForDepthEstimation", initializer_range=0.05),
    "diffusion_unet": _diffuser(
        "UNet2DConditionModel",
        lambda net, *inputs: net(*inputs)[0],
        block_out_channels=(64, 128, 256, 256),
        layers_per_block=1,
        cross_attention_dim=256,
    ),
    "vae_decoder": _diffuser(
        "AutoencoderKL",
        lambda net, x: net.decode(x)[0],
        down_block_types=["DownEncoderBlock2D"] * 3,
        up_block_types=["UpDecoderBlock2D"] * 3,
        block_out_channels=(32, 64, 128),
    ),
    "conformer": _hub("Wav2Vec2ConformerForCTC", vocab_size=32, conv_dim=[128] * 7, **_layers(256, 6)),
    "hifigan": _hub("SpeechT5HifiGan", lambda net, x: net(x), upsample_initial_channel=256, initializer_range=0.05),
    "encodec_encoder": _hub("EncodecModel", lambda net, x: net.encoder(x)),
    "timesformer": _hub("TimesformerForVideoClassification", image_size=160, num_labels=400, **_layers(384, 2)),
    "factored_video": custom.factored_video,
    "dlrm": custom.Dlrm,
    "deepfm": custom.DeepFm,
    "graph_convolutions": custom.GraphConvolutions,
    "upscaler": custom.upscaler,
    "text_reader": custom.TextReader,
    "mobilevit": _hub("MobileViTForImageClassification", num_labels=1000, initializer_range=0.05),
    "glpn": _hub("GLPNForDepthEstimation", initializer_range=0.05),
    "diffusion_transformer": _diffuser(
        "DiTTransformer2DModel", lambda net, *inputs: net(*inputs)[0], num_attention_heads=6, num_layers=4
    ),
    "speaker_embedder": _hub(
        "WavLMForXVector", lambda net, x: net(x).embeddings, conv_dim=[128] * 7, **_layers(256, 4)
    ),
    "videomae": _hub("VideoMAEForVideoClassification", image_size=160, num_labels=400, **_layers(384, 4)),
    "interest_network": custom.InterestNetwork,
    "graph_attention": custom.GraphAttention,
    "style_transfer": custom.style_transfer,
    "pointnet": custom.PointNet,
    "deberta": _hub(
        "DebertaV2Model",
        lambda net, ids, mask: net(ids, mask)[0],
        vocab_size=20000,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        **_layers(384, 6),
    ),
}


def export(name: str, feeds: Feeds, target: Path) -> None:
    torch.manual_seed(0)
    module = settled(MODULES[name](), feeds)
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):  # a pooled feature hardly varies on noise, and rounding would swamp it
            layer.running_var.clamp_(min=0.05)
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    torch.onnx.export(module, inputs, target, input_names=list(feeds), dynamo=False)  # which is many times quicker
