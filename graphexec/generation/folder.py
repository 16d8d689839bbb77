"""What a decoder's folder holds beside the model."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphexec.errors import FileError, ModelError

_USUAL_MODELS = ("model.onnx", "onnx/model.onnx", "decoder_model_merged.onnx")
_SPECIAL_TOKENS = ("bos_token", "eos_token", "pad_token", "unk_token")


@dataclass(frozen=True)
class Folder:
    model: Path
    tokenizer: str  # as JSON
    chat_template: str | None
    special_tokens: dict[str, str]
    stop_tokens: frozenset[int]
    context: int | None  # the most tokens that the model takes


def read_folder(path: Path, file: str | None = None) -> Folder:
    """`file` is the model's path within the folder."""
    if not path.is_dir():
        raise FileError(f"{path} is not a folder")
    tokenizer = _text(path / "tokenizer.json")
    if tokenizer is None:
        raise FileError(f"{path} has no tokenizer.json")
    config, generation = _settings(path / "config.json"), _settings(path / "generation_config.json")
    special = _settings(path / "special_tokens_map.json") | _settings(path / "tokenizer_config.json")
    try:
        genai = _settings(path / "genai_config.json").get("model", {})
        ends = [settings.get("eos_token_id") for settings in (config, generation, genai)]
        context = genai.get("context_length") or config.get("max_position_embeddings") or config.get("n_positions")
        return Folder(
            model=_model_file(path, file or genai.get("decoder", {}).get("filename")),
            tokenizer=tokenizer,
            chat_template=_text(path / "chat_template.jinja") or _default_template(special.get("chat_template")),
            special_tokens={name: _content(special[name]) for name in _SPECIAL_TOKENS if special.get(name)},
            stop_tokens=frozenset(int(token) for end in ends for token in _listed(end)),
            context=int(context) if context else None,
        )
    except ModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"a setting in {path} is not of the usual form: {error}") from None


def _model_file(folder: Path, name: str | None) -> Path:
    if name:
        return folder / name
    usual = [folder / usual for usual in _USUAL_MODELS if (folder / usual).is_file()]
    found = usual[:1] or sorted([*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")])
    if len(found) != 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found)
        raise FileError(f"{folder} has several models; name one of {names}" if found else f"{folder} has no .onnx file")
    return found[0]


def _text(path: Path) -> str | None:
    try:
        return path.read_text("utf-8")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise FileError(f"cannot read {path}: {error}") from None


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(path) or "{}"))
    except (TypeError, ValueError) as error:
        raise ModelError(f"{path} is not a JSON object: {error}") from None


def _default_template(templates: Any) -> str | None:
    """Some models have a list of them, by name."""
    if isinstance(templates, list):
        templates = {entry["name"]: entry["template"] for entry in templates}.get("default")
    return None if templates is None else str(templates)


def _content(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _listed(tokens: Any) -> list[Any]:
    return tokens if isinstance(tokens, list) else [] if tokens is None else [tokens]
