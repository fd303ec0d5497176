"""The state of one reply, which its chat and its reader share."""

import contextlib
import threading
from ctypes import c_void_p

from . import _header as h
from ._errors import Error
from ._events import End, Event, read_event
from ._handle import Handle
from ._library import Function, call, lib
from ._wake import waker


class Turn:
    """Methods that take the chat's pointer run inside `Handle.run_alone`."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.outcome: End | Error | None = None
        self._event = h.Event()
        self._halt: Function | None = None
        self._halting = threading.RLock()
        self._is_current = True
        self._wakes = False

    @property
    def is_running(self) -> bool:
        return self.outcome is None and self._halt is None

    def start(self, chat: c_void_p, request: h.Request) -> None:
        call(lib.chat_send, chat, request)
        if self._halt:  # it came too early for the library to see
            self._halt(chat)

    def halt(self, keep: bool) -> None:
        """From any thread. The first call decides what becomes of the partial reply."""
        if self.handle.closed:
            return
        with self._halting:
            if self._is_current and self.outcome is None:
                self._halt = self._halt or (lib.chat_stop if keep else lib.chat_cancel)
                self.handle.run_if_open(self._halt)

    def read(self, chat: c_void_p, timeout_ms: int, wake: bool = False) -> Event | None:
        """None only if the timeout passes. Once the reply is over, its end again."""
        while self.outcome is None:
            if wake and not self._wakes:
                self._wakes = True
                waker.listen(chat)
            try:
                call(lib.chat_next, chat, timeout_ms, self._event)
            except Error as failure:
                self.outcome = failure
                break
            event = read_event(self._event)
            if isinstance(event, End):
                self.outcome = event
            elif event or self._event.kind == h.EventKind.NONE:
                return event
        if isinstance(self.outcome, Error):
            raise self.outcome
        return self.outcome

    def settle(self, chat: c_void_p) -> None:
        """Reads a halted reply to its end, so that the chat takes other calls."""
        with contextlib.suppress(Error):  # it stays in `outcome`, for the reader
            while self.outcome is None:
                if self._halt:
                    self._halt(chat)
                self.read(chat, 100)
        # A late halt must not reach the next reply.
        with self._halting:
            self._is_current = False
        if self._wakes:
            call(lib.chat_set_wake, chat, h.WakeCallback(), None)
            self._wakes = False
            waker.wake()  # in place of the end's own, which may not have come yet
