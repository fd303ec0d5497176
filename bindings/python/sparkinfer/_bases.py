"""The base classes of the declarations that are generated from the header."""

from ctypes import Structure, sizeof
from enum import IntEnum
from typing import Self


class Constants(IntEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        """A newer library may give a value that has no name here."""
        if not isinstance(value, int):
            return None
        unknown = int.__new__(cls, value)
        unknown._name_, unknown._value_ = f"UNKNOWN_{value}", value
        return unknown


class Sized(Structure):
    def __init__(self) -> None:
        super().__init__(sizeof(self))
