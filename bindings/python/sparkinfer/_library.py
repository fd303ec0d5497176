"""Finds libsparkinfer, and calls it."""

import functools
import os
from collections.abc import Callable
from ctypes import CDLL, c_char, c_int32, c_uint64, c_void_p, string_at
from pathlib import Path
from typing import Any

from . import _header as h
from ._errors import Error, LibraryNotFoundError, error_for

Function = Callable[..., Any]


def _location() -> str:
    for carried in sorted((Path(__file__).resolve().parent / "lib").glob("libsparkinfer.so*")):
        return str(carried)
    # The dynamic loader looks for a name without a slash in the system's folders.
    given = os.environ.get("SPARKINFER_LIBRARY") or f"libsparkinfer.so.{h.VERSION_MAJOR}"
    return os.path.abspath(given) if os.sep in given else given


def _split_version(number: int) -> tuple[int, int, int]:
    return number // 10000, number // 100 % 100, number % 100


@functools.cache
def _open() -> CDLL:
    location = _location()
    try:
        library = CDLL(location)
        major, minor, _ = _split_version(library.sparkinfer_version())
    except (OSError, AttributeError) as error:
        raise LibraryNotFoundError(
            f"cannot load libsparkinfer ({error}): install it, or set SPARKINFER_LIBRARY"
        ) from None
    if major != h.VERSION_MAJOR or minor < h.VERSION_MINOR:
        raise LibraryNotFoundError(
            f"{location} is version {major}.{minor}, "
            f"but this package was written for {h.VERSION_MAJOR}.{h.VERSION_MINOR}"
        )
    return library


class _Functions:
    """`lib.chat_send` is sparkinfer_chat_send. The first use loads the library."""

    def __getattr__(self, name: str) -> Function:
        if name not in h.FUNCTIONS:
            raise AttributeError(name)
        function = _open()[f"sparkinfer_{name}"]
        function.restype, *function.argtypes = h.FUNCTIONS[name]
        setattr(self, name, function)
        return function


lib = _Functions()


def library_version() -> tuple[int, int, int]:
    """The loaded library's major, minor and patch numbers."""
    return _split_version(lib.version())


def call(function: Function, *arguments: object) -> None:
    """Calls a function whose last parameter takes an error, and raises that error."""
    error = c_void_p()
    status = function(*arguments, error)
    if status != h.OK:
        message = lib.error_message(error).decode(errors="replace")
        lib.error_free(error)
        raise error_for(h.Status(status), message)


def _fetch(element: Any, function: Function, *arguments: object) -> Any:
    count = c_uint64(16384)
    while True:
        buffer = (element * count.value)()
        try:
            call(function, *arguments, buffer, len(buffer), count)
        except Error as error:
            if error.status != h.Status.BUFFER_TOO_SMALL:
                raise
        else:
            return buffer[: count.value]


def fetch_text(function: Function, *arguments: object) -> str:
    """Calls a function that fills a buffer, with one that is large enough."""
    return str(_fetch(c_char, function, *arguments), "utf-8")


def fetch_bytes(function: Function, *arguments: object) -> bytes:
    return bytes(_fetch(c_char, function, *arguments))


def fetch_tokens(function: Function, *arguments: object) -> list[int]:
    tokens: list[int] = _fetch(c_int32, function, *arguments)
    return tokens


def read_text(address: int, length: int) -> str:
    return string_at(address, length).decode(errors="replace") if length else ""
