"""The line of a user's code that an error should name."""

import os
import traceback

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_line() -> str:
    """Where the nearest caller outside graphexec is."""
    places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
    path, line = next((place for place in places if not place[0].startswith(_PACKAGE)), ("graphexec", 0))
    return f"{os.path.basename(path)}:{line}"
