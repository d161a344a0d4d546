"""Records as lines of JSON, and back. Users keep such files, so this format must always stay readable.

A value that JSON cannot represent is written as an object with one key that starts with `$`. The values of a feature
whose own name starts with `$` are always written as a list, so that the two cannot be confused.
"""

import base64
import json
import math
from collections.abc import Container
from typing import Any

from aiorecords.cli.console import escaped
from aiorecords.cli.decoding import DecodedRecord, FeatureValues
from aiorecords.cli.rows import parsed_float, shortest_float32
from aiorecords.errors import ParseError

UntypedRow = tuple[dict[str, Any], dict[str, list[Any]] | None]
"""Features and feature lists of a row, before dtypes are inferred: each a value, a list or None."""


class InvalidJsonError(ParseError):
    """A line is corrupt, rather than valid with a value that would be lost."""


def to_line(decoded: DecodedRecord | bytes, *, scalars: Container[str] = (), ascii_only: bool = False) -> str:
    """The features in `scalars` have one value, and are written without a list."""
    body: dict[str, Any]
    if isinstance(decoded, bytes):
        body = {"$raw": _bytes_to_json(decoded)}
    else:
        body = {
            name: _to_json(values)[0] if name in scalars and not name.startswith("$") else _to_json(values)
            for name, values in decoded.features.items()
        }
        if decoded.feature_lists is not None:
            lists = {name: list(map(_to_json, steps)) for name, steps in decoded.feature_lists.items()}
            body = {"context": body, "feature_lists": lists}
    return _dumped(body, ascii_only)


def row_to_line(row: Any, *, is_from_json: bool, ascii_only: bool = False) -> str:
    """`row` must be `plain`. Only in JSON does a name such as `$raw` mean more than a column."""
    if not is_from_json and len(row) == 1 and row.keys() <= {"$raw", "$base64", "$float"}:
        row = {name: [value] if isinstance(value, str | bytes) else value for name, value in row.items()}
    return _dumped(_tagged(row), ascii_only)


def _dumped(body: Any, ascii_only: bool) -> str:
    return escaped(json.dumps(body, ensure_ascii=ascii_only), lambda character: f"\\u{ord(character):04x}")


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _tagged(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_tagged, value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return _bytes_to_json(value) if isinstance(value, bytes) else value


def _to_json(values: FeatureValues) -> list[Any]:
    if values.dtype == "float32":
        return [shortest_float32(item) if math.isfinite(item) else _tagged(item) for item in values.items]
    return list(map(_bytes_to_json, values.items)) if values.dtype == "bytes" else values.items


def _bytes_to_json(data: bytes) -> str | dict[str, str]:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"$base64": base64.b64encode(data).decode()}


def from_line(line: str) -> Any:
    try:
        return _DECODER.decode(line)
    except ParseError:
        raise
    except json.JSONDecodeError as error:
        problem = f"not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
        raise InvalidJsonError(f"{problem}. {_ONE_A_LINE}") from None
    except (ValueError, RecursionError):
        raise InvalidJsonError("it is nested too deeply, or has a number with thousands of digits.") from None


def to_record(body: dict[str, Any]) -> UntypedRow | bytes:
    """What `to_line` wrote as `body`."""
    if body.keys() == {"$raw"} and isinstance(raw := body["$raw"], str | bytes):
        return raw if isinstance(raw, bytes) else utf8(raw)
    if body.keys() == {"context", "feature_lists"} and all(isinstance(part, dict) for part in body.values()):
        for name, steps in body["feature_lists"].items():
            if not isinstance(steps, list):
                raise ParseError(f"feature list {name!r} must be a list of steps.")
        return body["context"], body["feature_lists"]
    return body, None


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise ParseError(f"{text[error.start]!r} is a lone surrogate, which UTF-8 cannot encode.") from None


def _object(pairs: list[tuple[str, Any]]) -> Any:
    body = dict(pairs)
    if len(body) < len(pairs):
        duplicate = next(name for name, value in pairs if body.pop(name, pairs) is pairs)
        raise ParseError(f"the key {duplicate!r} occurs twice, so a value would be lost.")
    if len(pairs) == 1 and isinstance(text := pairs[0][1], str):
        if "$float" in body:
            if text not in ("nan", "inf", "-inf"):
                raise ParseError('"$float" must be "nan", "inf" or "-inf".')
            return float(text)
        if "$base64" in body:
            try:
                return base64.b64decode(text, validate=True)
            except ValueError:
                raise ParseError('the text under "$base64" is not base64.') from None
    return body


def _float(text: str) -> float:
    number = float(text)
    if math.isinf(number) or (not number and text.lower().partition("e")[0].strip("-0.")):
        raise ParseError(f"{text[:40]} is out of range for a float.")
    return parsed_float(number, text)


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
_ONE_A_LINE = "Each line must hold one whole object. `jq -c '.[]'` makes such lines of an array."
