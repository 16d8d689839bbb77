"""Image classifiers from timm and torchvision, with seeded weights, at batch 1."""

from pathlib import Path

import torch
from torch import nn

from tools.zoo.files import CACHE
from tools.zoo.inputs import images
from tools.zoo.networks import settled

_TORCHVISION = ["densenet121", "googlenet", "mobilenet_v3_large", "resnet18", "resnext50_32x4d", "shufflenet_v2_x1_0"]
_TORCHVISION += ["squeezenet1_1", "vgg16"]
_TIMM = ["convnext_tiny", "convnextv2_tiny", "deit_small_patch16_224", "efficientnet_b0", "efficientvit_b1"]
_TIMM += ["ghostnet_100", "inception_v3", "mixnet_m", "regnety_016", "res2net50_26w_4s"]
_TIMM += ["swin_tiny_patch4_window7_224", "xcit_tiny_12_p16_224"]
ARCHITECTURES = sorted(_TORCHVISION + _TIMM)


def architecture(name: str) -> nn.Module:
    import timm
    import torchvision

    torch.manual_seed(0)
    return settled(timm.create_model(name) if name in _TIMM else torchvision.models.get_model(name))


def exported(name: str, module: nn.Module) -> Path:
    target = CACHE / "architectures" / f"{name}.onnx"
    target.parent.mkdir(parents=True, exist_ok=True)
    example = images(1)
    inputs = tuple(map(torch.from_numpy, example.values()))
    torch.onnx.export(module, inputs, target, input_names=list(example), dynamo=False)  # which is many times quicker
    return target
