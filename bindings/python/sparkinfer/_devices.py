"""What the machine has, and whether it computes correctly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from . import _header as h
from ._arguments import utf8
from ._config import LoadOptions, make_config
from ._errors import NumericError
from ._handle import process
from ._library import Function, call, lib, read_text
from ._threads import run_aside

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Device:
    backend: str
    index: int
    name: str
    available: bool
    reason: str
    """Why it is not available."""
    total_bytes: int
    free_bytes: int


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    passed: bool
    detail: str


def _report(
    function: Function, options: LoadOptions, kind: Any, add: Callable[[Any], T], *inputs: object
) -> None:
    callback = kind(lambda _user, item: add(item.contents))
    arguments = (make_config(options), *inputs, callback, None)
    run_aside(lambda _: process.run(lambda _: call(function, *arguments)), cancel=None)


def list_devices(**options: Unpack[LoadOptions]) -> list[Device]:
    """Each device, and each backend that has none."""
    devices: list[Device] = []

    def add(info: h.DeviceInfo) -> None:
        devices.append(
            Device(
                backend=h.Backend(info.backend).name.lower(),
                index=info.index,
                name=read_text(info.name, info.name_length),
                available=bool(info.available),
                reason=read_text(info.reason, info.reason_length),
                total_bytes=info.total_bytes,
                free_bytes=info.free_bytes,
            )
        )

    _report(lib.list_devices, options, h.DeviceCallback, add)
    return devices


def selftest(*, only: str = "", **options: Unpack[LoadOptions]) -> list[Check]:
    """Runs every op on the device against the scalar reference. A failure raises NumericError.

    With `only`, a regular expression, it runs just the checks whose names contain a match.
    """
    pattern = utf8(only, "only")
    checks: list[Check] = []

    def add(check: h.Check) -> None:
        name = read_text(check.name, check.name_length)
        checks.append(Check(name, bool(check.passed), read_text(check.detail, check.detail_length)))

    try:
        _report(lib.selftest_only, options, h.CheckCallback, add, pattern, len(pattern))
    except NumericError as error:
        for check in checks:
            if not check.passed:
                error.add_note(f"{check.name}: {check.detail}")
        raise
    return checks
