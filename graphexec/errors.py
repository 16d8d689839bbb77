"""The errors that graphexec raises. Each is also the built-in that a Python programmer would catch."""


class Error(Exception):
    """The base of every error that graphexec raises."""


class ArgumentError(Error, ValueError):
    """An option, an attribute or an argument's name is not valid."""


class ShapeError(Error, ValueError):
    """Shapes do not fit an operation, or each other."""


class DTypeError(Error, TypeError):
    """A value has a type that the operation does not take."""


class OutOfRangeError(Error, IndexError):
    """An index lies outside the axis that it selects from."""


class ModelError(Error, ValueError):
    """A file is not a valid model."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but graphexec cannot run it."""


class OutOfMemoryError(Error, MemoryError):
    """A model needs more memory than there is."""


class DeviceError(Error, RuntimeError):
    """A device is missing or has failed."""
