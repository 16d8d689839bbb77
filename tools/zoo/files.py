"""The zoo's ONNX files. GRAPHEXEC_ZOO moves the cache; files with seeded weights lie in its folder `seeded`."""

import os
import shutil
import tempfile
from collections.abc import Callable
from importlib.metadata import distribution
from pathlib import Path

from tools.zoo.inputs import DEPLOYED, DEPLOYED_LATER, Feeds, images

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

CACHE = Path(os.environ.get("GRAPHEXEC_ZOO", Path.home() / ".cache" / "graphexec-zoo"))
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_int8": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
}
# These have no seeded form.
SPEECH = {
    "piper": ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "kokoro_int8": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx"),
}


def path(name: str, seeded: bool = False) -> Path:
    """The model's file, which is built if it is not in the cache. A seeded one needs no network."""
    target = (CACHE / "seeded" if seeded else CACHE) / f"{name}.onnx"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            partial = Path(folder, target.name)
            _build(name, seeded, partial)
            partial.rename(target)
    return target


def _build(name: str, seeded: bool, target: Path) -> None:
    """Each branch imports its own libraries, as a full cache needs none of them."""
    if name in SPEECH or (name in PUBLISHED and not seeded):
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download(*(PUBLISHED | SPEECH)[name]), target)
    elif name == "silero":
        shutil.copy(str(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")), target)
    elif name in QUANTISED:
        original, quantise = QUANTISED[name]
        quantise(path(original, seeded), target)
    elif feeds := (DEPLOYED | DEPLOYED_LATER).get(name):
        from tools.zoo.deployed import export

        export(name, feeds(), target)
    else:
        from tools.zoo.networks import network

        network(name, seeded).export(target)


def _static_int8(original: Path, target: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    batches = iter([DEPLOYED[original.stem]() if original.stem in DEPLOYED else images(4)])

    class Calibration(CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(batches, None)

    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
    quantize_static(original, target, Calibration(), per_channel=True, **types)


def _dynamic_int8(original: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(original)
    del model.graph.value_info[:]  # the quantiser transposes weights, and then trips over their old shapes
    quantize_dynamic(model, target, per_channel=True, reduce_range=True)


def _blocked_int4(original: Path, target: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(original), block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, target)


def _float16(original: Path, target: Path) -> None:
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(original), keep_io_types=True), target)


QUANTISED: dict[str, tuple[str, Callable[[Path, Path], None]]] = {
    "resnet50_int8": ("resnet50", _static_int8),
    "minilm_int8": ("minilm", _dynamic_int8),
    "smollm_int4": ("smollm", _blocked_int4),
    "yolo_int8": ("yolo", _static_int8),
    "vae_decoder_float16": ("vae_decoder", _float16),
}
