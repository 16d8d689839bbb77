"""The `graphexec` command."""

import os
import signal
import sys
from collections.abc import Sequence

from graphexec import errors
from graphexec.cli.parser import build_parser
from graphexec.support.text import printable

_BROKEN_PIPE = 141  # as shells have it
_EXIT_CODES = {
    2: (errors.ArgumentError, errors.ShapeError, errors.DTypeError, errors.OutOfRangeError),
    3: (errors.ModelError, errors.UnsupportedError),
    4: (errors.Error, OSError, MemoryError),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    arguments = build_parser(only_launch=words[:1] == ["launch"]).parse_args(words)
    terminate = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # to remove partial files
    try:
        status: int = arguments.command(arguments)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return _BROKEN_PIPE
    except _EXIT_CODES[4] as error:
        print(f"graphexec: {printable(str(error)) or 'out of memory'}", file=sys.stderr)
        return next(code for code, kinds in _EXIT_CODES.items() if isinstance(error, kinds))
    finally:
        signal.signal(signal.SIGTERM, terminate)
