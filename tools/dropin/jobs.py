"""Programs that reach ONNX Runtime through a library, and know nothing of graphexec.

    python jobs.py JOB FOLDER [RESULT.npz]

Without RESULT, the job only downloads or exports its model into FOLDER.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[], Any]  # a job loads its model, and returns the rest of itself


_STORY = (
    "the river runs past an old mill where children learn to read maps and count stars while farmers bring apples "
    "to market before winter storms close every road through these quiet northern hills"
)


def _sentences(count: int, longest: int = 40) -> list[str]:
    random = np.random.default_rng(0)
    return [" ".join(random.choice(_STORY.split(), random.integers(5, longest))) + "." for _ in range(count)]


def _exported(folder: Path, name: str, export: Callable[[str], Any]) -> str:
    if not (path := folder / name.partition("/")[2]).exists():
        export(name).save_pretrained(str(path))
    return str(path)


def _through_optimum(folder: Path, model_class: Any, name: str, **options: Any) -> Any:
    path = _exported(folder, name, lambda name: model_class.from_pretrained(name, export=True))
    return model_class.from_pretrained(path, **options)


def embedding(folder: Path) -> Work:
    from sentence_transformers import SentenceTransformer

    def load(name: str) -> Any:
        return SentenceTransformer(name, backend="onnx")

    model = load(_exported(folder, "sentence-transformers/all-MiniLM-L6-v2", load))
    return lambda: model.encode(_sentences(600))


def reranking(folder: Path) -> Work:
    from sentence_transformers import CrossEncoder

    def load(name: str) -> Any:
        return CrossEncoder(name, backend="onnx")

    model = load(_exported(folder, "cross-encoder/ms-marco-MiniLM-L6-v2", load))
    return lambda: model.predict([("where do farmers sell apples?", text) for text in _sentences(300, 80)])


def causal(folder: Path, **options: Any) -> Work:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    model = _through_optimum(folder, ORTModelForCausalLM, name, **options)
    prompt = AutoTokenizer.from_pretrained(name)(_sentences(1), return_tensors="pt")
    return lambda: model.generate(**prompt, min_new_tokens=200, max_new_tokens=200, do_sample=False, pad_token_id=0)


def causal_bound(folder: Path) -> Work:
    return causal(folder, use_io_binding=True)


def seq2seq(folder: Path) -> Work:
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    name = "google-t5/t5-small"
    model = _through_optimum(folder, ORTModelForSeq2SeqLM, name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompts = [tokenizer(f"translate English to German: {text}", return_tensors="pt") for text in _sentences(12)]
    return lambda: np.hstack([model.generate(**prompt, max_new_tokens=40) for prompt in prompts])


def whisper(folder: Path) -> Work:
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoFeatureExtractor

    name = "openai/whisper-tiny"
    model = _through_optimum(folder, ORTModelForSpeechSeq2Seq, name)
    if not (speech := folder / "speech.npy").exists():
        np.save(speech, piper(folder)())
    samples = np.load(speech)
    samples = np.interp(np.arange(0, len(samples), 22_050 / 16_000), np.arange(len(samples)), samples)
    extract = AutoFeatureExtractor.from_pretrained(name)
    clips = [extract(clip, sampling_rate=16_000, return_tensors="pt") for clip in np.array_split(samples, 6)]
    return lambda: np.hstack([model.generate(**clip, language="en", max_new_tokens=40) for clip in clips])


def fused_export(folder: Path) -> Work:
    """transformers' own runner, which came with its version 5. optimum needs version 4."""
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.exporters import ExportedModel, OnnxConfig, OnnxExporter

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = AutoTokenizer.from_pretrained(name)
    pairs = np.reshape(_sentences(16), (8, 2)).tolist()
    prompts = [tokenizer(pair, return_tensors="pt", padding=True) for pair in pairs]

    def export(name: str) -> Any:
        model = AutoModelForCausalLM.from_pretrained(name, dtype="float32", num_hidden_layers=4, use_cache=False)
        return OnnxExporter().export(model, dict(prompts[0]), OnnxConfig(dynamic=True, ort_fusions="cpu"))

    model = ExportedModel.from_pretrained(_exported(folder, name, export))
    return lambda: [model(**prompt).logits[range(2), prompt.attention_mask.sum(1) - 1] for prompt in prompts]


def fastembed(folder: Path) -> Work:
    from fastembed import TextEmbedding

    path = Path(_exported(folder, "sentence-transformers/all-MiniLM-L6-v2", lambda name: embedding(folder)))
    if not (path / "model.onnx").exists():
        (path / "model.onnx").symlink_to("onnx/model.onnx")
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(path), lazy_load=True)
    return lambda: list(model.embed(_sentences(600), batch_size=32, parallel=2))


def piper(folder: Path) -> Work:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    for file in (name, f"{name}.json"):
        if not (folder / file).exists():
            hf_hub_download("rhasspy/piper-voices", file, local_dir=folder)
    voice = PiperVoice.load(folder / name)
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    text = " ".join(sentence.capitalize() for sentence in _sentences(14, 20))
    return lambda: np.hstack([chunk.audio_float_array for chunk in voice.synthesize(text, without_noise)])


def rapidocr(folder: Path) -> Work:
    from PIL import Image, ImageDraw
    from rapidocr import RapidOCR

    pages = [Image.new("RGB", (900, 600), "white") for _ in range(4)]
    for index, text in enumerate(_sentences(40, 10)):
        ImageDraw.Draw(pages[index // 10]).text((20, 20 + index % 10 * 55), text, "black", font_size=26)
    engine = RapidOCR()
    return lambda: [line for page in pages for line in engine(page).txts]


JOBS: dict[str, Callable[[Path], Work]] = {
    job.__name__: job
    for job in (embedding, reranking, causal, causal_bound, seq2seq, whisper, fused_export, fastembed, piper, rapidocr)
}

if __name__ == "__main__":
    work = JOBS[sys.argv[1]](Path(sys.argv[2]))
    if len(sys.argv) > 3:
        start = time.perf_counter()
        result = np.asarray(work())
        np.savez(sys.argv[3], result=result, seconds=time.perf_counter() - start)
