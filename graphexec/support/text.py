"""Names and quantities as people read them."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """With control characters spelled out, so that a name from a model cannot command a terminal or break a page."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shape_text(shape: Iterable[object] | None) -> str:
    return "any" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def bytes_text(count: float) -> str:
    return _scaled(count, {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1})


def seconds_text(seconds: float) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})


def _scaled(amount: float, units: dict[str, float]) -> str:
    unit = next((unit for unit in units if amount >= units[unit]), list(units)[-1])
    number = amount / units[unit]
    return f"{number:.0f} {unit}" if number >= 100 else f"{number:.3g} {unit}"
