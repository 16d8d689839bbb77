"""`graphexec generate`."""

import sys
import unicodedata
from argparse import Namespace

from graphexec.cli import terminal
from graphexec.errors import ArgumentError
from graphexec.support.text import printable, seconds_text

_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "seed", "stop", "chat", "lookup")
_RESULTS = ("prompt_tokens", "tokens", "finish", "prefill_seconds", "decode_seconds", "tokens_per_second")


def generate(arguments: Namespace) -> int:
    """Write a language model's answer to a prompt."""
    from graphexec import generation

    prompt = _standard_input() if arguments.prompt == "-" else arguments.prompt
    if arguments.system is not None and not arguments.chat:
        raise ArgumentError("--system needs the chat template, which --no-chat leaves out")
    messages = [{"role": "system", "content": arguments.system}, {"role": "user", "content": prompt}]
    with terminal.working("loading"):
        settings = arguments.device, arguments.precision, arguments.threads
        model = generation.load(arguments.folder, *settings, file=arguments.file, cache=arguments.cache)
    options = {name: getattr(arguments, name) for name in _OPTIONS}
    completion = model.generate(prompt if arguments.system is None else messages, **options)
    if arguments.json:
        terminal.show(True, {"text": completion.text(), **{name: getattr(completion, name) for name in _RESULTS}}, ())
        return 0
    for piece in completion:
        print("".join(map(_harmless, piece)), end="", flush=True)
    print(flush=True)
    terminal.note(
        f"{len(completion.prompt_tokens):,} tokens of prompt in {seconds_text(completion.prefill_seconds)}; "
        f"{len(completion.tokens):,} new at {completion.tokens_per_second:.1f} tokens/s"
        + ("; stopped at the limit" if completion.finish == "length" else "")
    )
    return 0


def _standard_input() -> str:
    return sys.stdin.buffer.read().decode(errors="surrogateescape")


def _harmless(character: str) -> str:
    """A model's text must not command the terminal."""
    return printable(character) if unicodedata.category(character) == "Cc" and character not in "\n\t" else character
