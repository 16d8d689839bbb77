"""ONNX Runtime's exceptions. Each is also a graphexec error."""

from graphexec import errors

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(errors.Error, RuntimeError):
    pass


class InvalidArgument(errors.ArgumentError):
    pass


class InvalidProtobuf(errors.ModelError):
    pass


class NoSuchFile(errors.FileError):
    pass


class NotImplemented(errors.UnsupportedError):
    pass


class InvalidShape(InvalidArgument, Fail):
    """ONNX Runtime raises the first for an input, and mostly the second for a node."""


class UnsupportedModel(NotImplemented, InvalidProtobuf):
    """ONNX Runtime raises the first if it lacks a kernel, and the second if it lacks the operator."""


InvalidGraph = NoModel = InvalidProtobuf
EPFail = EngineError = NotFound = RuntimeException = Fail

_COUNTERPARTS: dict[type[errors.Error], type[errors.Error]] = {
    errors.ArgumentError: InvalidArgument,
    errors.DTypeError: InvalidArgument,
    errors.OutOfRangeError: InvalidArgument,
    errors.ShapeError: InvalidShape,
    errors.ModelError: InvalidProtobuf,
    errors.FileError: NoSuchFile,
    errors.UnsupportedError: UnsupportedModel,
}


def translated(error: errors.Error) -> errors.Error:
    return _COUNTERPARTS.get(type(error), Fail)(str(error))
