"""What GRAPHEXEC_VERBOSE prints about primitives."""

import os
import sys


def is_on() -> bool:
    return os.environ.get("GRAPHEXEC_VERBOSE", "") not in ("", "0")


def say(*fields: object) -> None:
    line = " | ".join(["graphexec", *map(str, fields)])
    print(line.encode("unicode_escape").decode(), file=sys.stderr)
