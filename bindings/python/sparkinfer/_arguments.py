"""Python values as C arguments. ctypes alone would wrap an integer that is out of range."""

import json
import operator
from collections.abc import Iterable, Mapping
from ctypes import Structure, c_int32
from typing import Any, SupportsIndex

from ._bases import Constants
from ._errors import InvalidArgumentError

Tokens = Iterable[SupportsIndex]


def integer(kind: Any, value: Any, name: str) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if kind(number).value != number:
        raise InvalidArgumentError(f"{name} is out of range: {number}")
    return number


def integers(kind: Any, values: Tokens, name: str) -> Any:
    if isinstance(values, str | bytes | bytearray):
        raise TypeError(f"{name}s must be integers, not {type(values).__name__}")
    numbers = [integer(kind, value, f"a {name}") for value in values]
    array = (kind * len(numbers))()
    array[:] = numbers
    return array


def token_array(tokens: Tokens) -> Any:
    return integers(c_int32, tokens, "token")


def real(value: Any, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def utf8(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    try:
        return str.encode(text)
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} has a lone surrogate at {error.start}") from None


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise TypeError(f"{type(value).__name__} has no JSON form")


def json_text(value: object, name: str) -> bytes:
    """Text is taken to be JSON already."""
    if isinstance(value, bytes):
        return value
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)
    return utf8(value, name)


def choice(constants: type[Constants], value: object, name: str) -> int:
    known = {member.name.lower(): member for member in constants}
    if not isinstance(value, str) or value.lower() not in known:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be one of {', '.join(known)}")
    return known[value.lower()]


def given_options(options: Mapping[str, object], known: Any) -> dict[str, Any]:
    """The options that are not None. `known` is their TypedDict."""
    for name in options.keys() - known.__optional_keys__:
        raise TypeError(f"unknown option {name!r}")
    return {name: value for name, value in options.items() if value is not None}


def set_integers(struct: Structure, options: Mapping[str, object], *names: str) -> None:
    for name, kind, *_ in struct._fields_:
        if name in names and name in options:
            setattr(struct, name, integer(kind, options[name], name))


def set_string(struct: Structure, name: str, value: bytes) -> None:
    setattr(struct, name, value)
    setattr(struct, f"{name}_length", len(value))
