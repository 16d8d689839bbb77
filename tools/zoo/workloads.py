"""A workload is one of the zoo's models with one input. The models of `unseen` are never tuned to."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tools.zoo import files, inputs
from tools.zoo.inputs import Feeds, decoder_step, images, noise, noise_cache, tokens


class Workload(NamedTuple):
    model: str
    feeds: Callable[[Path], Feeds]  # given the float model's file

    @property
    def is_quantised(self) -> bool:
        return self.model in files.QUANTISED

    @property
    def float_model(self) -> str:
        """What the model was quantised from, or the model itself."""
        return files.QUANTISED[self.model][0] if self.is_quantised else self.model


def _token_after_512(smollm: Path) -> Feeds:
    import onnxruntime

    _, *cache = onnxruntime.InferenceSession(smollm).run(None, decoder_step(512, noise_cache(1, 0)))
    return decoder_step(1, cache)


def _traced(table: Mapping[str, Callable[[], Feeds]]) -> dict[str, Workload]:
    """Each model of the table, and any quantised form of it."""
    models = {name: name for name in table} | {name: made[0] for name, made in files.QUANTISED.items()}
    return {name: Workload(name, lambda file: table[file.stem]()) for name in models if models[name] in table}


GROUPS = {
    "main": {
        "tiny_mlp": Workload("tiny_mlp", lambda _: {"x": noise(1, 32)}),
        "resnet18": Workload("resnet18", lambda _: images(1)),
        "resnet50": Workload("resnet50", lambda _: images(1)),
        "resnet50_batch8": Workload("resnet50", lambda _: images(8)),
        "mobilenetv2": Workload("mobilenetv2", lambda _: images(1)),
        "vit": Workload("vit", lambda _: images(1)),
        "bert_128": Workload("bert", lambda _: tokens(1, 128)),
        "minilm_12": Workload("minilm", lambda _: tokens(1, 12, types=True)),
        "minilm_32x128": Workload("minilm", lambda _: tokens(32, 128, types=True)),
        "whisper_encoder": Workload("whisper_encoder", lambda _: {"input_features": noise(1, 80, 3000)}),
        "smollm_prefill_128": Workload("smollm", lambda _: decoder_step(128, noise_cache(1, 0))),
        "smollm_decode_512": Workload("smollm", _token_after_512),
        "resnet50_int8": Workload("resnet50_int8", lambda _: images(1)),
        "minilm_int8_128": Workload("minilm_int8", lambda _: tokens(1, 128, types=True)),
        "smollm_int4_decode_512": Workload("smollm_int4", _token_after_512),
    },
    "further": {
        "convnext_200x264": Workload("convnext", lambda _: images(1, 200, 264)),
        "efficientnet_231x187": Workload("efficientnet", lambda _: images(1, 231, 187)),
        "regnet_209x241": Workload("regnet", lambda _: images(1, 209, 241)),
        "swin_196x252": Workload("swin", lambda _: images(1, 196, 252)),
        "dinov2_238": Workload("dinov2", lambda _: images(1, 238, 238)),
        "unet_168x232": Workload("unet", lambda _: images(1, 168, 232)),
        "distilbert_3x77": Workload("distilbert", lambda _: tokens(3, 77)),
        "gpt2_prefill_93": Workload("gpt2", lambda _: tokens(1, 93)),
        "t5_encoder_2x151": Workload("t5_encoder", lambda _: tokens(2, 151)),
        "wav2vec2_43210": Workload("wav2vec2", lambda _: {"input_values": noise(1, 43210)}),
    },
    "unseen": {
        "mobilenetv1_211x243": Workload("mobilenetv1", lambda _: images(1, 211, 243)),
        "segformer_203x277": Workload("segformer", lambda _: images(1, 203, 277)),
        "poolformer_2x181x199": Workload("poolformer", lambda _: images(2, 181, 199)),
        "electra_5x43": Workload("electra", lambda _: tokens(5, 43)),
        "qwen2_prefill_57": Workload("qwen2", lambda _: tokens(1, 57)),
    },
    "varied": {
        "silero_32ms": Workload("silero", lambda _: inputs.voice_chunk()),
        "piper_60": Workload("piper", lambda _: inputs.piper_sentence(60)),
        "kokoro_12": Workload("kokoro", lambda _: inputs.kokoro_sentence(12)),
        "kokoro_int8_12": Workload("kokoro_int8", lambda _: inputs.kokoro_sentence(12)),
        "whisper_decode_30": Workload("whisper_decoder", lambda _: inputs.transcription_step(30)),
        "t5_40_to_20": Workload("t5", lambda _: inputs.translation(1, 40, 20)),
        "detr_480x640": Workload("detr", lambda _: images(1, 480, 640)),
        "detector_416": Workload("detector", lambda _: images(1, 416, 416)),
    },
    "deployed": _traced(inputs.DEPLOYED),
    "deployed_later": _traced(inputs.DEPLOYED_LATER),
}
WORKLOADS = {name: workload for group in GROUPS.values() for name, workload in group.items()}
HELP = f"workloads, or the groups {', '.join(GROUPS)} (default: main): {', '.join(WORKLOADS)}"


def choice(name: str) -> str:
    """A command-line argument that names a workload or a group."""
    if name not in GROUPS and name not in WORKLOADS:
        raise ValueError(name)
    return name


def select(names: Sequence[str]) -> dict[str, Workload]:
    return {member: WORKLOADS[member] for name in names or ["main"] for member in GROUPS.get(name, [name])}
