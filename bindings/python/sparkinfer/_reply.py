"""A reply, read with plain or async iteration."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any, Self

from ._errors import InvalidArgumentError
from ._events import End, Event, Result, gather
from ._turn import Turn
from ._wake import waker

# The longest that one C call waits, and so the longest that Ctrl-C does.
_SLICE_S = 0.05


class Reply:
    """Events as the model gives them, `End` last.

    Leaving a loop or a `with` early, by `break`, an exception or a task's cancellation, halts the
    reply. So does dropping it.
    """

    def __init__(self, chat: object, turn: Turn, keep_partial: bool) -> None:
        self._chat = chat  # keeps it open
        self._turn = turn
        self._keep_partial = keep_partial
        self._events: list[Event] = []
        self._end: End | None = None

    def poll(self, timeout: float | None = 0) -> Event | None:
        """The next event, or None if `timeout` seconds pass. After the end, `End` again."""
        if timeout is not None and not timeout >= 0:
            raise InvalidArgumentError(f"timeout is out of range: {timeout}")
        left = math.inf if timeout is None else timeout
        deadline = time.monotonic() + left
        try:
            while (event := self._read(math.ceil(min(left, _SLICE_S) * 1000))) is None:
                if (left := deadline - time.monotonic()) <= 0:
                    break
        except BaseException:
            self._leave()  # Ctrl-C may have taken an event with it
            raise
        return event

    def result(self) -> Result:
        """Waits for the end, and gives the whole reply, events already read included."""
        for _ in self:
            pass
        assert self._end
        return gather(self._events, self._end)

    def cancel(self) -> None:
        """From any thread: ends the reply, and leaves it out of the chat's messages."""
        self._turn.halt(keep=False)

    def stop(self) -> None:
        """From any thread: ends the reply, and keeps what was read of it as the last message."""
        self._turn.halt(keep=True)

    def __iter__(self) -> Iterator[Event]:
        try:
            while not self._end:
                if event := self._read(int(_SLICE_S * 1000)):
                    yield event
        finally:
            self._leave()

    def __aiter__(self) -> AsyncIterator[Event]:
        return _AsyncEvents(self)

    def __await__(self) -> Generator[Any, None, Result]:
        return self._async_result().__await__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leave()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def __del__(self) -> None:
        self._leave()

    def _leave(self) -> None:
        self._turn.halt(self._keep_partial)

    def _read(self, timeout_ms: int, wake: bool = False) -> Event | None:
        if self._end:
            return self._end
        handle = self._turn.handle
        event = handle.run_alone(lambda chat: self._turn.read(chat, timeout_ms, wake))
        handle.require_open()  # closing cancels, which the reader must not take for the end
        if isinstance(event, End):
            self._end = event
        elif event:
            self._events.append(event)
        return event

    async def _async_next(self) -> Event:
        if self._end:
            raise StopAsyncIteration
        try:
            await asyncio.sleep(0)  # other tasks run even while events are queued
            while True:
                with waker.next_wake() as woken:
                    if event := self._read(0, wake=True):
                        return event
                    await woken
        except BaseException:
            self._leave()
            raise

    async def _async_result(self) -> Result:
        async for _ in self:
            pass
        return self.result()


class _AsyncEvents:
    """An async generator would not learn of a `break` until the event loop's next round."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        return await self._reply._async_next()

    async def aclose(self) -> None:
        self._reply._leave()

    def __del__(self) -> None:
        self._reply._leave()
