"""`graphexec launch`."""

import os
import sys
from argparse import Namespace

from graphexec.errors import ArgumentError
from graphexec.startup import child_variables
from graphexec.support.text import printable
from graphexec.system import become

_NOT_EXECUTABLE = 126  # as shells have it
_NOT_FOUND = 127


def launch(arguments: Namespace) -> int:
    """Run a command in which `import onnxruntime` gives graphexec, in its children too."""
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not command or not command[0]:
        raise ArgumentError("expected a command to launch, such as: python app.py")
    options = {name: getattr(arguments, name) for name in ("precision", "device", "threads", "skip_padding")}
    options["cache"] = arguments.cache and os.path.abspath(os.path.expanduser(arguments.cache))
    try:
        return become(command, os.environ | child_variables(options))
    except OSError as error:
        print(f"graphexec: cannot run {printable(repr(command[0]))}: {error.strerror}", file=sys.stderr)
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE
