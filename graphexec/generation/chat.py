"""Chat templates, with the names that transformers gives them. They come with models, so they run in a sandbox."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from graphexec.errors import ArgumentError, Error, ModelError

Message = Mapping[str, Any]

_TRAINING_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")  # marks the text to train on


def render(template: str, messages: Sequence[Message], special_tokens: Mapping[str, str]) -> str:
    """The conversation as the model's prompt, up to where its answer begins."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    template = _TRAINING_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], template)
    try:
        return environment.from_string(template).render(messages=messages, add_generation_prompt=True, **special_tokens)
    except Error:
        raise
    except Exception as error:  # a template is a program, which may fail in any way
        raise ModelError(f"the chat template fails: {error}") from None


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise ArgumentError(f"the chat template refuses these messages: {reason}")
