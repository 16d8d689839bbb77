"""Operators on text, which is held as arrays of Python strings, and on encoded images."""

from __future__ import annotations

import io
from collections.abc import Sequence

import numpy as np

from graphexec.errors import ArgumentError, UnsupportedError
from graphexec.ir.dtypes import BOOL, INT64, Array
from graphexec.onnx.operators.regex import compile_re2
from graphexec.onnx.registry import operator


@operator("StringConcat", on_host=True)
def string_concat(a: Array, b: Array) -> Array:
    return np.asarray(a + b, object)


@operator("StringSplit", on_host=True)
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.flat]
    width = max(map(len, rows), default=0)
    parts = np.array([row + [""] * (width - len(row)) for row in rows], object)
    return parts.reshape(*x.shape, width), np.array([len(row) for row in rows], INT64).reshape(x.shape)


@operator("RegexFullMatch", on_host=True)
def regex_full_match(x: Array, *, pattern: str) -> Array:
    expression = compile_re2(pattern)
    matches = [expression.fullmatch(text.encode(errors="surrogateescape")) is not None for text in x.flat]
    return np.array(matches, BOOL).reshape(x.shape)


@operator("StringNormalizer", on_host=True)
def string_normalizer(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Array:
    change = {"NONE": str.__str__, "LOWER": str.lower, "UPPER": str.upper}[case_change_action]
    spelling = str if is_case_sensitive else str.lower
    stops = {spelling(word) for word in stopwords}
    kept = [change(word) for word in x.flat if spelling(word) not in stops] or [""]
    return np.array(kept, object).reshape(*x.shape[:-1], len(kept))


@operator("ImageDecoder", on_host=True)
def image_decoder(encoded: Array, *, pixel_format: str = "RGB") -> Array:
    try:
        from PIL import Image  # only this operator needs it
    except ImportError:
        raise UnsupportedError("decoding an image needs the package pillow") from None
    formats = ["BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP"]
    try:
        image = Image.open(io.BytesIO(encoded.tobytes()), formats=formats)
        pixels = np.atleast_3d(np.asarray(image.convert({"RGB": "RGB", "BGR": "RGB", "Grayscale": "L"}[pixel_format])))
    except (OSError, Image.DecompressionBombError) as error:
        raise ArgumentError(f"cannot decode the image: {error}") from None
    return pixels[..., ::-1] if pixel_format == "BGR" else pixels
