"""The package's own threads."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
Post = Callable[[Callable[[], object]], None]

# How often a cancel is repeated: one that comes just before its call begins is lost.
CANCEL_PERIOD_S = 0.002


class Service:
    """A thread that starts when first needed, in a forked child too, and never ends."""

    def __init__(self, name: str, serve: Callable[[], None]) -> None:
        self._name = name
        self._serve = serve
        self._starters: dict[int, object] = {}

    def start(self) -> None:
        claim = object()
        if self._starters.setdefault(os.getpid(), claim) is claim:
            try:
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            except BaseException:
                del self._starters[os.getpid()]
                raise


def run_aside(work: Callable[[Post], T], cancel: Callable[[], object] | None) -> T:
    """Runs a long C call on another thread, since Python handles Ctrl-C only between calls.

    `work` can post functions for the calling thread to run. An exception there cancels the work
    and waits for it; work that has no `cancel` finishes in the background.
    """
    posted: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
    results: list[T] = []
    failures: list[BaseException] = []
    finished = threading.Event()
    first: dict[None, str] = {}  # an exception may come before the worker has begun

    def run() -> None:
        if first.setdefault(None, "work") != "work":
            return
        try:
            results.append(work(posted.put))
        except BaseException as failure:
            failures.append(failure)
        finished.set()
        posted.put(None)

    try:
        threading.Thread(target=run, name="sparkinfer-call", daemon=True).start()
        while (function := posted.get()) is not None:
            function()
    except BaseException:
        has_begun = first.setdefault(None, "exception") == "work"
        while has_begun and cancel and not finished.is_set():
            cancel()
            finished.wait(CANCEL_PERIOD_S)
        results.clear()
        raise
    if failures:
        raise failures.pop()
    return results.pop()
