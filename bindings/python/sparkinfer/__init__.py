"""Runs language models inside an application, through libsparkinfer."""

from ._chat import Chat, read_messages
from ._config import LoadOptions, kernel_paths
from ._context import Context, Stage
from ._devices import Check, Device, list_devices, selftest
from ._errors import (
    BadChatFileError,
    BadModelError,
    BusyError,
    CancelledError,
    ClosedError,
    ContextFullError,
    CutShortError,
    DeviceError,
    Error,
    FileError,
    InternalError,
    InvalidArgumentError,
    LibraryNotFoundError,
    NumericError,
    OutOfMemoryError,
    RankFinishedError,
    StateMismatchError,
    TemplateError,
    UnsupportedError,
)
from ._events import Counts, End, Event, Logprobs, PromptProgress, Reasoning, Result, Text, ToolCall
from ._header import EndReason, Status
from ._hub import fetch_model
from ._library import library_version
from ._memory import MemoryPlan, plan_memory
from ._model import Model, ModelInfo, PathInfo
from ._reply import Reply
from ._request import Completion, Prompt, Raw, RequestOptions, SamplingOptions

__all__ = [
    "BadChatFileError",
    "BadModelError",
    "BusyError",
    "CancelledError",
    "Chat",
    "Check",
    "ClosedError",
    "Completion",
    "Context",
    "ContextFullError",
    "Counts",
    "CutShortError",
    "Device",
    "DeviceError",
    "End",
    "EndReason",
    "Error",
    "Event",
    "FileError",
    "InternalError",
    "InvalidArgumentError",
    "LibraryNotFoundError",
    "LoadOptions",
    "Logprobs",
    "MemoryPlan",
    "Model",
    "ModelInfo",
    "NumericError",
    "OutOfMemoryError",
    "PathInfo",
    "Prompt",
    "PromptProgress",
    "RankFinishedError",
    "Raw",
    "Reasoning",
    "Reply",
    "RequestOptions",
    "Result",
    "SamplingOptions",
    "Stage",
    "StateMismatchError",
    "Status",
    "TemplateError",
    "Text",
    "ToolCall",
    "UnsupportedError",
    "fetch_model",
    "kernel_paths",
    "library_version",
    "list_devices",
    "plan_memory",
    "read_messages",
    "selftest",
]
