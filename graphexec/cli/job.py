"""A command's model, with its inputs and the file that it writes."""

import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import graphexec
from graphexec.cli import terminal
from graphexec.cli.guesses import SCALES, Guess, guess_shapes, random_inputs
from graphexec.cli.inputs import read_inputs
from graphexec.cli.outputs import whole_file
from graphexec.errors import ArgumentError, FileError, OutOfRangeError, ShapeError
from graphexec.ir.dtypes import Array
from graphexec.onnx.source import OnnxSource
from graphexec.support.text import shape_text

Result = TypeVar("Result")
Feeds = Mapping[str, Array]


def model_file(path: Path) -> Path:
    """`path`, or the one model in that folder or in those just below it."""
    if not path.is_dir():
        return path
    found = sorted(file for pattern in ("*.onnx", "*/*.onnx") for file in path.glob(pattern) if file.is_file())
    if not found:
        raise FileError(f"the folder {path} holds no .onnx file")
    if len(found) > 1:
        raise ArgumentError(f"the folder {path} holds several models; name one of {', '.join(map(str, found))}")
    terminal.note(f"model: {found[0]}")
    return found[0]


def load_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in ("device", "precision", "threads")}
    return options if arguments.cache is None else options | {"cache": arguments.cache}


class Job:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self.path = model_file(arguments.model)
        self.model = graphexec.load(self.path, **load_options(arguments))

    def attempt(self, action: Callable[[Feeds], Result]) -> Result:
        """`action` on the inputs. Sizes that were guessed, and do not fit, are guessed again.

        Beside --input, an input that is left out is an error, unless there is a --shape.
        """
        arguments = self._arguments
        inputs = self.model.inputs
        given = read_inputs(inputs, arguments.input)
        if arguments.input and not arguments.shape:
            return action(given)
        shapes = {name: array.shape for name, array in given.items()}
        guesses = [guess_shapes(inputs, shapes, arguments.shape, scale) for scale in SCALES]
        failures: list[Exception] = []
        for guess in (guess for place, guess in enumerate(guesses) if guess not in guesses[:place]):
            _announce(guess, again=bool(failures))
            try:
                return action({**given, **random_inputs(inputs, shapes, guess.shapes, arguments.seed)})
            except (ShapeError, OutOfRangeError) as error:
                failures.append(error)
        raise failures[0]

    def tried_inputs(self) -> Feeds:
        """Inputs that the model has run on, so that a fault in either is reported before any engine starts."""

        def run(feeds: Feeds) -> Feeds:
            self.model.run(feeds)
            return feeds

        return self.attempt(run)

    @contextmanager
    def output_file(self, path: Path | None) -> Iterator[IO[bytes] | None]:
        if path is None:
            yield None
            return
        if os.path.exists(target := path.expanduser()) and any(map(target.samefile, self._files_read())):
            raise ArgumentError(f"{path} is read by this command, so it is not overwritten")
        with whole_file(path) as file:
            yield file

    def _files_read(self) -> list[Path]:
        sources = [text.split("=", cuts)[-1] for text in self._arguments.input for cuts in range(text.count("=") + 1)]
        inputs = [os.path.expanduser("/dev/stdin" if source == "-" else source) for source in sources]
        assert isinstance(self.model.source, OnnxSource)
        return [self.path, *self.model.source.interface.external_files, *map(Path, filter(os.path.exists, inputs))]


def _announce(guess: Guess, again: bool) -> None:
    shapes = [f"{name} {shape_text(shape)}" for name, shape in guess.shapes.items()]
    sizes = [f"{name}={size}" for name, size in guess.sizes.items()]
    chosen = f"; --shape overrides the choice of {terminal.abridged(sizes, 6)}" if sizes else ""
    if shapes:
        terminal.note(f"random inputs{', as those did not fit' * again}: {terminal.abridged(shapes, 6)}{chosen}")
