"""Tokens in, logits or tokens out."""

from collections.abc import Callable
from ctypes import POINTER, c_float, c_int32, c_uint64, c_void_p
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from . import _header as h
from ._arguments import Tokens, given_options, integer, token_array
from ._errors import CancelledError, ContextFullError, InvalidArgumentError
from ._handle import Handle, Resource
from ._library import call, lib, read_text
from ._request import SamplingOptions, make_sampling
from ._threads import run_aside

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Stage:
    """One launch, or parallel step, of a pass."""

    name: str
    kernel: str
    bytes: int
    seconds: float


class Context(Resource):
    """A sequence of tokens, with no template. `Model.context` makes one."""

    def __init__(self, model: c_void_p, vocabulary_size: int, capacity: int) -> None:
        self._vocabulary_size = vocabulary_size
        self._capacity = capacity
        self._handle = Handle("context", lib.context_free, lib.context_cancel)
        self._handle.create(self, lib.context_create, model)

    def eval(self, tokens: Tokens, *, logit_rows: int = 1) -> "NDArray[np.float32]":
        """Appends tokens, and gives one row of logits for each of the last `logit_rows`."""
        import numpy as np

        ids = token_array(tokens)
        rows = integer(c_uint64, logit_rows, "logit_rows")
        if rows > len(ids):
            raise InvalidArgumentError(f"logit_rows is {rows}, but there are {len(ids)} tokens")
        self._require_room(rows)
        logits = np.empty((rows, self._vocabulary_size), np.float32)
        floats = logits.ctypes.data_as(POINTER(c_float))
        self._run(
            lambda context: call(
                lib.context_eval, context, ids, len(ids), rows, floats, logits.size
            ),
            length=len(ids),
        )
        return logits

    def generate(self, tokens: Tokens, count: int, **options: Unpack[SamplingOptions]) -> list[int]:
        """Appends tokens, then samples `count` more, past end tokens.

        The last one is not yet appended: pass it in to continue.
        """
        ids = token_array(tokens)
        sampling = make_sampling(given_options(options, SamplingOptions))
        count = integer(c_uint64, count, "count")
        self._require_room(count)
        generated = (c_int32 * count)()
        self._run(
            lambda context: call(
                lib.context_generate, context, ids, len(ids), sampling, generated, count
            ),
            length=len(ids) + count - 1,
        )
        return list(generated)

    def profile(self, tokens: Tokens) -> list[Stage]:
        """Appends tokens as one pass, and times its stages."""
        ids = token_array(tokens)
        stages: list[Stage] = []

        def add(_user: int, pointer: Any) -> None:
            stage = pointer.contents
            name = read_text(stage.name, stage.name_length)
            kernel = read_text(stage.kernel, stage.kernel_length)
            stages.append(Stage(name, kernel, stage.bytes, stage.seconds))

        callback = h.StageCallback(add)
        self._run(lambda context: call(lib.context_profile, context, ids, len(ids), callback, None))
        return stages

    @property
    def length(self) -> int:
        """The tokens that it holds. A failed or cancelled call may have appended some."""
        length = c_uint64()
        self._handle.run_alone(lambda context: call(lib.context_length, context, length))
        return length.value

    def reset(self) -> None:
        self._handle.run_alone(lambda context: call(lib.context_reset, context))

    def cancel(self) -> None:
        """From any thread: the call in progress, if any, raises CancelledError."""
        self._handle.run_if_open(lib.context_cancel)

    def _require_room(self, count: int) -> None:
        """Refuses a result before memory is taken for it."""
        if count > self._capacity:
            raise ContextFullError(
                f"the call needs room for {count} tokens, but the context holds {self._capacity}"
            )

    def _run(self, body: Callable[[c_void_p], None], length: int | None = None) -> None:
        try:
            if length == 1:  # a decode step is over too soon to be worth a thread
                self._handle.run_alone(body)
            else:
                run_aside(lambda _: self._handle.run_alone(body), self.cancel)
        except CancelledError:
            self._handle.require_open()  # closing cancels too
            raise
