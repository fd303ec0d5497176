"""Wakes the asyncio tasks that wait for a chat's next event.

The wake callback runs on the thread that drives the device, which must never wait for Python's
global lock. So the callback is the C library's sem_post, and one thread passes the news on.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from ctypes import CDLL, byref, c_uint64, c_void_p, cast

from . import _header as h
from ._library import call, lib
from ._threads import Service


class Waker:
    def __init__(self) -> None:
        self._libc = CDLL(None)
        self._semaphore = byref((c_uint64 * 16)())  # larger than any system's sem_t
        self._libc.sem_init(self._semaphore, 0, 0)
        self._waiters: set[asyncio.Future[None]] = set()
        self._relay = Service("sparkinfer-wake", self._serve)
        os.register_at_fork(after_in_child=self._waiters.clear)

    def listen(self, chat: c_void_p) -> None:
        self._relay.start()
        call(lib.chat_set_wake, chat, cast(self._libc.sem_post, h.WakeCallback), self._semaphore)

    def wake(self) -> None:
        self._libc.sem_post(self._semaphore)

    @contextlib.contextmanager
    def next_wake(self) -> Iterator[asyncio.Future[None]]:
        """A future that any chat's next event completes."""
        future = asyncio.get_running_loop().create_future()
        self._waiters.add(future)
        try:
            yield future
        finally:
            self._waiters.discard(future)

    def _serve(self) -> None:
        while True:
            self._libc.sem_wait(self._semaphore)
            while self._libc.sem_trywait(self._semaphore) == 0:
                pass
            self._notify()

    def _notify(self) -> None:
        for future in list(self._waiters):
            self._waiters.discard(future)
            with contextlib.suppress(RuntimeError):  # its loop is closed
                future.get_loop().call_soon_threadsafe(_complete, future)


def _complete(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


waker = Waker()
