"""Frees each C handle once, and never during a call on it.

KeyboardInterrupt, a signal handler or the garbage collector can run between any two statements,
so each step here is one atomic operation, or a `with` on a lock written in C.
"""

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from ctypes import c_void_p
from queue import SimpleQueue
from typing import Self, TypeVar

from ._errors import BusyError, ClosedError
from ._library import Function, call
from ._threads import CANCEL_PERIOD_S, Service

T = TypeVar("T")


class Handle:
    def __init__(self, name: str, free: Function | None, cancel: Function | None = None) -> None:
        self.closed = False
        self._name = name
        self._free = free
        self._cancel = cancel
        self._pointer = c_void_p()
        self._owner: weakref.ref[object] | None = None
        self._callers: dict[object, int] = {}  # the thread of each call in progress
        self._closers: set[int] = set()
        self._closing = threading.Lock()
        self._turn = threading.RLock()
        self._has_turn = False

    def create(self, owner: object, function: Function, *arguments: object) -> None:
        """Takes what `function` creates, and keeps it for as long as `owner` lives."""
        _collector.start()
        # What the program has dropped gives its memory back before more is asked for.
        for handle in list(_open):
            if handle._owner and handle._owner() is None:
                handle.close()
        # The garbage collector may run inside a callback, where the library cannot be called.
        self._owner = weakref.ref(owner, lambda _: _dropped.put(self))
        _open.add(self)
        self.run(lambda pointer: call(function, *arguments, pointer))

    def require_open(self) -> None:
        if not self.closed:
            return
        if process.closed and threading.current_thread() is not threading.main_thread():
            raise SystemExit  # ends a daemon thread quietly
        raise ClosedError(f"the {self._name} is closed")

    def run(self, body: Callable[[c_void_p], T]) -> T:
        """Gives `body` the pointer, which stays valid until it returns."""
        key = object()
        try:
            self._callers[key] = threading.get_ident()
            self.require_open()
            return body(self._pointer)
        finally:
            self._callers.pop(key, None)

    def run_alone(self, body: Callable[[c_void_p], T]) -> T:
        """As `run`, for the calls that the library takes one at a time."""
        self.require_open()
        with self._turn:
            if self._has_turn:
                raise BusyError(f"this thread is already in a call on the {self._name}")
            try:
                self._has_turn = True
                return self.run(body)
            finally:
                self._has_turn = False

    def run_if_open(self, function: Function) -> None:
        try:
            if not self.closed:
                self.run(function)
        except (ClosedError, SystemExit):
            if not self.closed:
                raise

    def close(self) -> None:
        self.closed = True
        thread = threading.get_ident()
        if self not in _open or thread in self._closers:
            return
        if thread in self._callers.values():  # a signal handler, in the middle of a call
            _dropped.put(self)
            return
        try:
            self._closers.add(thread)
            with self._closing:
                self._release()
        finally:
            self._closers.discard(thread)

    def _release(self) -> None:
        while self._callers:
            if self._cancel:
                self._cancel(self._pointer)
            time.sleep(CANCEL_PERIOD_S)
        pointer, self._pointer = self._pointer, c_void_p()
        if self._free:
            self._free(pointer)
        self._owner = None
        _open.discard(self)


class Resource:
    """Closed by `with`, by `close`, when it is dropped, or when the interpreter exits."""

    _handle: Handle

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def close(self) -> None:
        """Safe from any thread, and more than once. Work in progress is cancelled first."""
        self._handle.close()

    def __enter__(self) -> Self:
        self._handle.require_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError(f"a {type(self).__name__} cannot be copied or pickled")


def _collect() -> None:
    while True:
        _dropped.get().close()


def _close_all() -> None:
    """No thread of the library may call into an interpreter that is shutting down."""
    process.close()
    while handles := list(_open):
        for handle in handles:
            handle.close()
            _open.discard(handle)


def _disown_all() -> None:
    """A forked child cannot use its parent's handles, so it takes them as closed."""
    global _dropped
    for handle in _open - {process}:
        handle.closed = True
    _open.intersection_update({process})
    process._callers.clear()
    _dropped = SimpleQueue()


# Stands for the calls that take no handle, so that exit waits for them too.
process = Handle("library", free=None)
_open = {process}
_dropped: SimpleQueue[Handle] = SimpleQueue()
_collector = Service("sparkinfer-free", _collect)
atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
