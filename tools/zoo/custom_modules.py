"""Kinds of network that people deploy and that transformers and diffusers lack, written plainly in PyTorch."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


def perceptron(*widths: int) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _convolution(channels: int, width: int, size: int = 1, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, width, size, stride, size // 2), nn.BatchNorm2d(width), nn.SiLU())


class _CrossStage(nn.Module):
    def __init__(self, channels: int, width: int, depth: int) -> None:
        super().__init__()
        half = width // 2
        self.first = _convolution(channels, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(_convolution(half, half, 3), _convolution(half, half, 3)) for _ in range(depth)
        )
        self.last = _convolution((2 + depth) * half, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(parts[-1] + block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A one-stage detector with a feature pyramid, whose boxes are means of distributions."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _convolution(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_convolution(width // 2, width, 3, 2), _CrossStage(width, width, depth))
            for width, depth in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.pooled = _convolution(4 * 256, 256)
        self.merges = nn.ModuleList(_CrossStage(3 * width, width, 1) for width in (128, 64))
        self.heads = nn.ModuleList(
            nn.Sequential(_convolution(width, 80, 3), _convolution(80, 80, 3), nn.Conv2d(80, 64 + 80, 1))
            for width in (256, 128, 64)
        )

    def forward(self, x: Tensor) -> Tensor:
        *_, fine, middle, coarse = itertools.accumulate(self.stages, lambda x, stage: stage(x), initial=self.stem(x))
        pools = itertools.accumulate(range(3), lambda x, _: functional.max_pool2d(x, 5, 1, 2), initial=coarse)
        levels = [self.pooled(torch.cat(list(pools), 1))]
        for merge, skipped in zip(self.merges, (middle, fine), strict=True):
            levels.append(merge(torch.cat([functional.interpolate(levels[-1], scale_factor=2), skipped], 1)))
        cells = torch.cat([head(level).flatten(2) for head, level in zip(self.heads, levels, strict=True)], 2)
        sides = (cells[:, :64].reshape(len(x), 4, 16, -1).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
        return torch.cat([sides, cells[:, 64:].sigmoid()], 1)


class Dlrm(nn.Module):
    """A recommender that takes the dot product of each pair of embeddings."""

    def __init__(self, fields: int = 26) -> None:
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(5000, 32) for _ in range(fields))
        self.bottom = perceptron(13, 256, 64, 32)
        self.pairs = torch.tril_indices(fields + 1, fields + 1, -1)
        self.top = perceptron(32 + self.pairs.shape[1], 512, 256, 1)

    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        dense = self.bottom(numbers)
        vectors = torch.stack([dense, *(table(ids[:, field]) for field, table in enumerate(self.tables))], 1)
        products = (vectors @ vectors.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([dense, products], 1)).sigmoid()


class DeepFm(nn.Module):
    """A factorisation machine beside a perceptron."""

    def __init__(self, fields: int = 39) -> None:
        super().__init__()
        self.weights = nn.Embedding(100_000, 1)
        self.factors = nn.Embedding(100_000, 10)
        self.deep = perceptron(10 * fields, 400, 400, 1)

    def forward(self, ids: Tensor) -> Tensor:
        factors = self.factors(ids)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1, keepdim=True) / 2
        return self.weights(ids).sum(1) + pairs + self.deep(factors.flatten(1))


class InterestNetwork(nn.Module):
    """A recommender that weighs a user's history by its likeness to the candidate."""

    def __init__(self) -> None:
        super().__init__()
        self.items = nn.Embedding(50_000, 64)
        self.likeness = nn.Sequential(nn.Linear(256, 80), nn.PReLU(), nn.Linear(80, 40), nn.PReLU(), nn.Linear(40, 1))
        self.top = perceptron(128, 200, 80, 2)

    def forward(self, ids: Tensor) -> Tensor:
        candidate, history = self.items(ids[:, :1]), self.items(ids[:, 1:])
        wide = candidate.expand_as(history)
        weights = self.likeness(torch.cat([wide, history, wide - history, wide * history], 2)).softmax(1)
        return self.top(torch.cat([(weights * history).sum(1), candidate[:, 0]], 1))


def _sum_by_node(messages: Tensor, targets: Tensor, nodes: int) -> Tensor:
    places = targets.reshape(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
    return messages.new_zeros(nodes, *messages.shape[1:]).scatter_add(0, places, messages)


class GraphConvolutions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in itertools.pairwise([128, 128, 128, 40]))

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        sources, targets = edges[0], edges[1]
        scales = (_sum_by_node(torch.ones_like(targets, dtype=features.dtype), targets, len(features)) + 1).rsqrt()
        weights = (scales[sources] * scales[targets])[:, None]
        for layer in self.layers:
            features = _sum_by_node(layer(features.relu())[sources] * weights, targets, len(features))
        return features.log_softmax(1)


class GraphAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(128, 128) for _ in range(2))
        self.probes = nn.Parameter(torch.randn(2, 2, 8, 16) / 4)

    def forward(self, features: Tensor, edges: Tensor) -> Tensor:
        sources, targets, nodes = edges[0], edges[1], len(features)
        for layer, probes in zip(self.layers, self.probes, strict=True):
            heads = layer(features).reshape(nodes, 8, 16)
            scores = (heads * probes[0]).sum(2)[sources] + (heads * probes[1]).sum(2)[targets]
            weights = functional.leaky_relu(scores, 0.2).exp()
            weights = weights / _sum_by_node(weights, targets, nodes)[targets]
            features = functional.elu(_sum_by_node(heads[sources] * weights[..., None], targets, nodes).flatten(1))
        return features


class _DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(64 + 32 * n, 32 if n < 4 else 64, 3, padding=1) for n in range(5))

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for layer in self.layers[:-1]:
            parts.append(functional.leaky_relu(layer(torch.cat(parts, 1)), 0.2))
        return x + 0.2 * self.layers[-1](torch.cat(parts, 1))


def upscaler() -> nn.Module:
    """As ESRGAN."""
    blocks = [_DenseBlock() for _ in range(3)]
    return nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), *blocks, nn.Conv2d(64, 48, 3, padding=1), nn.PixelShuffle(4))


def style_transfer() -> nn.Module:
    def layer(channels: int, width: int, size: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(channels, width, size, stride, size // 2, padding_mode="reflect")
        return [convolution, nn.InstanceNorm2d(width, affine=True), nn.ReLU()]

    down = [*layer(3, 32, 9), *layer(32, 64, 3, 2), *layer(64, 128, 3, 2)]
    middle = [part for _ in range(4) for part in layer(128, 128, 3)]
    up = [nn.Upsample(scale_factor=2), *layer(128, 64, 3), nn.Upsample(scale_factor=2), *layer(64, 32, 3)]
    return nn.Sequential(*down, *middle, *up, layer(32, 3, 9)[0])


def factored_video() -> nn.Module:
    """As R(2+1)D: each convolution is one over space, then one over time."""

    def pair(channels: int, width: int, stride: int) -> list[nn.Module]:
        space = nn.Conv3d(channels, 9 * width // 4, (1, 3, 3), (1, stride, stride), (0, 1, 1))
        return [space, nn.ReLU(), nn.Conv3d(9 * width // 4, width, (3, 1, 1), 1, (1, 0, 0)), nn.ReLU()]

    layers = [*pair(3, 20, 2), *pair(20, 64, 2), *pair(64, 64, 1), *pair(64, 128, 2), *pair(128, 128, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(128, 400))


class TextReader(nn.Module):
    """As CRNN: convolutions, then an LSTM along the line."""

    def __init__(self) -> None:
        super().__init__()
        pairs = itertools.pairwise([3, 32, 64, 128, 256, 256])
        pools = [2, 2, (2, 1), (2, 1), (2, 1)]
        blocks = [(_convolution(*pair, 3), nn.MaxPool2d(pool)) for pair, pool in zip(pairs, pools, strict=True)]
        self.features = nn.Sequential(*itertools.chain(*blocks))
        self.line = nn.LSTM(256, 256, 2, bidirectional=True)
        self.letters = nn.Linear(512, 97)

    def forward(self, x: Tensor) -> Tensor:
        return self.letters(self.line(self.features(x)[:, :, 0].permute(2, 0, 1))[0]).softmax(2)


class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pairs = itertools.pairwise([3, 64, 128, 1024])
        self.points = nn.Sequential(*(layer for pair in pairs for layer in (nn.Conv1d(*pair, 1), nn.ReLU())))
        self.top = perceptron(1024, 512, 256, 40)

    def forward(self, x: Tensor) -> Tensor:
        return self.top(self.points(x).amax(2))
