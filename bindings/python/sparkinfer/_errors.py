"""One exception for each status of the library."""

from ._header import Status


class Error(Exception):
    """The base of this package's exceptions."""

    status: Status | None = None
    """None if the binding, not the library, found the fault."""


class LibraryNotFoundError(Error, OSError):
    """libsparkinfer cannot be loaded, or is too old."""


class ClosedError(Error, ValueError):
    """The model, chat or context is closed."""


class CutShortError(Error, ValueError):
    """The reply ended before it met its schema."""


class InvalidArgumentError(Error, ValueError):
    """An argument is out of range, or of the wrong shape."""

    status = Status.INVALID_ARGUMENT


class FileError(Error, OSError):
    """A file cannot be read, written or downloaded."""

    status = Status.IO


class BadModelError(Error):
    """The file is damaged, or not a model."""

    status = Status.BAD_MODEL


class UnsupportedError(Error):
    """The input is well formed, but beyond this library or backend."""

    status = Status.UNSUPPORTED


class OutOfMemoryError(Error, MemoryError):
    """The device, the host or the budget has no room."""

    status = Status.OUT_OF_MEMORY


class DeviceError(Error):
    """There is no such device, or its driver failed."""

    status = Status.DEVICE


class ContextFullError(Error):
    """The tokens do not fit the context."""

    status = Status.CONTEXT_FULL


class TemplateError(Error):
    """The chat template is wrong, or refuses the messages."""

    status = Status.TEMPLATE


class CancelledError(Error):
    """Another thread cancelled the call."""

    status = Status.CANCELLED


class NumericError(Error):
    """The logits are not finite, a value overflows the KV cache, or the self-test failed."""

    status = Status.NUMERIC


class BusyError(Error):
    """The chat has a reply in progress."""

    status = Status.BUSY


class InternalError(Error):
    """A fault in the library."""

    status = Status.INTERNAL


class BadChatFileError(Error):
    """The file is damaged, or not a saved chat."""

    status = Status.BAD_CHAT_FILE


class StateMismatchError(Error):
    """The saved state is for another model or KV cache type, or is longer than the context."""

    status = Status.STATE_MISMATCH


class RankFinishedError(Error):
    """No fault: this MPI rank has served rank 0 to the end, and has no model of its own."""

    status = Status.RANK_FINISHED


_BY_STATUS = {kind.status: kind for kind in Error.__subclasses__()}


def error_for(status: Status, message: str) -> Error:
    error = _BY_STATUS.get(status, Error)(message)
    error.status = status
    return error
