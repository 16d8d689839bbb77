"""Prints results on standard output, as tables or as JSON, and notes and progress on standard error."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from graphexec.support.text import printable

Item = TypeVar("Item")

_PIPE_WIDTH = 200  # a file or a pipe has no edge to wrap at
_ASIDE = Console(stderr=True)


def show(as_json: bool, result: Any, report: Iterable[RenderableType]) -> None:
    if as_json:
        print(json_text(result))
        return
    console = Console()
    console.width = console.width if console.is_terminal else _PIPE_WIDTH
    for index, part in enumerate(report):
        console.line(bool(index))
        console.print(line(part) if isinstance(part, str) else part)


def note(text: str) -> None:
    _ASIDE.print(line(text, "dim"), soft_wrap=True)


def line(text: object, style: str = "") -> Text:
    """Text that is never read as markup."""
    return Text(_shown(str(text)), style)


def _shown(text: str) -> str:
    """With what the terminal's encoding lacks spelled out, before a table measures it."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A column whose title starts with > holds numbers: it is set to the right and never wrapped."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in columns:
        is_number = title.startswith(">")
        result.add_column(
            title.lstrip(">"), justify="right" if is_number else "left", no_wrap=is_number, overflow="fold"
        )
    for row in rows:
        result.add_row(*map(line, row))
    return result


def abridged(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


class Status:
    def __init__(self, progress: Progress, activity: str) -> None:
        self._progress = progress
        self._task = progress.add_task(activity, total=None)

    def describe(self, activity: str) -> None:
        self._progress.update(self._task, description=_shown(activity))

    def track(self, items: Iterable[Item], count: int) -> Iterable[Item]:
        return self._progress.track(items, count, task_id=self._task)


@contextmanager
def working(activity: str) -> Iterator[Status]:
    """A progress bar, on a terminal only. It redraws seldom, so as not to disturb what is timed."""
    spinner = SpinnerColumn("line" if _ASIDE.options.ascii_only else "dots")
    columns = spinner, TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=_ASIDE, transient=True, refresh_per_second=4)
    with bar if _ASIDE.is_terminal else nullcontext():
        yield Status(bar, activity)


def json_text(item: Any) -> str:
    return json.dumps(_plain(item), allow_nan=False)


def _plain(item: Any) -> Any:
    """As JSON holds it. Fields that a record leaves out of its repr are left out here too."""
    if dataclasses.is_dataclass(item):
        return {field.name: _plain(getattr(item, field.name)) for field in dataclasses.fields(item) if field.repr}
    if isinstance(item, dict) or hasattr(item, "_asdict"):
        return {key: _plain(value) for key, value in (item if isinstance(item, dict) else item._asdict()).items()}
    if isinstance(item, list | tuple):
        return list(map(_plain, item))
    if isinstance(item, float) and not math.isfinite(item):
        return json.dumps(item)  # "NaN" or "Infinity", as a string
    return item if isinstance(item, int | float | None) else str(item)
