"""sparkinfer.h, as ctypes declares it. tests/test_header.py holds the two together."""

from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from enum import IntEnum
from typing import Any, Self

VERSION_MAJOR = 0
VERSION_MINOR = 1
VERSION_PATCH = 0
OK = 0
NUL_TERMINATED = 2**64 - 1
RANDOM_SEED = 2**64 - 1
UNSET = 0xFFFFFF00
MAX_TOP_LOGPROBS = 20
WAIT_FOREVER = -1


class Constants(IntEnum):
    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        """A newer library may give a value that has no name here."""
        if not isinstance(value, int):
            return None
        unknown = int.__new__(cls, value)
        unknown._name_, unknown._value_ = f"UNKNOWN_{value}", value
        return unknown


class Status(Constants):
    INVALID_ARGUMENT = 1
    IO = 2
    BAD_MODEL = 3
    UNSUPPORTED = 4
    OUT_OF_MEMORY = 5
    DEVICE = 6
    CONTEXT_FULL = 7
    TEMPLATE = 8
    CANCELLED = 9
    NUMERIC = 10
    BUSY = 11
    BUFFER_TOO_SMALL = 12
    INTERNAL = 13
    BAD_CHAT_FILE = 14
    STATE_MISMATCH = 15
    RANK_FINISHED = 16


class Backend(Constants):
    AUTO = 0
    CPU = 1
    CUDA = 2
    HIP = 3
    VULKAN = 4


class Split(Constants):
    LAYERS = 0
    TENSOR = 1
    MPI = 2


class FileAccess(Constants):
    COPY = 1
    MAP = 2


class Offload(Constants):
    AUTO = 0
    NONE = 1


class Kernels(Constants):
    BEST = 0
    PORTABLE = 1
    AVX2 = 2
    AVX512 = 3


class Kv(Constants):
    F16 = 0
    Q8 = 1


class Quantize(Constants):
    NONE = 0
    Q8_0 = 1
    Q4_K = 2
    MQ4V2 = 3


class Draft(Constants):
    NONE = 0
    MTP = 1
    NGRAM = 2
    MODEL = 3


class Log(Constants):
    DEBUG = 0
    INFO = 1
    WARNING = 2
    ERROR = 3


class PathState(Constants):
    OFF = 0
    ACTIVE = 1
    DECLINED = 2


class TokenizeFlag(Constants):
    ADD_BOS = 1 << 0
    PARSE_CONTROL = 1 << 1


class Think(Constants):
    DEFAULT = 0
    ON = 1
    OFF = 2


class RequestFlag(Constants):
    IGNORE_END = 1 << 0
    NO_REUSE = 1 << 1
    LOGPROBS = 1 << 2
    DROP_OLDEST = 1 << 3
    WARM_ONLY = 1 << 4


class ToolChoice(Constants):
    AUTO = 0
    NONE = 1
    REQUIRED = 2


class EventKind(Constants):
    NONE = 0
    PROMPT_PROGRESS = 1
    TEXT = 2
    REASONING = 3
    TOOL_CALL = 4
    END = 5
    LOGPROBS = 6


class EndReason(Constants):
    NONE = 0
    OF_TURN = 1
    STOP_STRING = 2
    TOKEN_LIMIT = 3
    CONTEXT_FULL = 4
    CANCELLED = 5
    TOOL_CALLS = 6
    WARMED = 7


class Sized(Structure):
    def __init__(self) -> None:
        super().__init__(sizeof(self))


def _string(name: str) -> list[tuple[str, Any]]:
    return [(name, c_char_p), (f"{name}_length", c_uint64)]


def _string_out(name: str) -> list[tuple[str, Any]]:
    # Reading a c_char_p would stop at a NUL.
    return [(name, c_void_p), (f"{name}_length", c_uint64)]


LogCallback = CFUNCTYPE(None, c_void_p, c_int32, c_void_p, c_uint64)
ProgressCallback = CFUNCTYPE(c_int32, c_void_p, c_uint64, c_uint64)
WakeCallback = CFUNCTYPE(None, c_void_p)


class Config(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("backend", c_int32),
        ("devices", POINTER(c_uint32)),
        ("device_count", c_uint32),
        ("kernels", c_int32),
        ("threads", c_uint32),
        ("context_length", c_uint32),
        ("memory_budget", c_uint64),
        ("kv_type", c_int32),
        ("quantize", c_int32),
        ("enable_paths", c_uint64),
        ("disable_paths", c_uint64),
        ("draft", c_int32),
        ("vocabulary_only", c_uint32),
        *_string("draft_path"),
        *_string("module_directory"),
        ("log", LogCallback),
        ("log_user", c_void_p),
        ("progress", ProgressCallback),
        ("progress_user", c_void_p),
        ("checkpoint_budget", c_uint64),
        ("draft_width", c_uint32),
        ("file_access", c_int32),
        *_string("cache_directory"),
        ("split", c_int32),
        ("offload", c_int32),
        ("chats", c_uint32),
        ("rank_timeout_ms", c_uint32),
    ]


class DeviceInfo(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("backend", c_int32),
        ("index", c_uint32),
        ("available", c_uint32),
        ("total_bytes", c_uint64),
        ("free_bytes", c_uint64),
        *_string_out("name"),
        *_string_out("reason"),
    ]


class Check(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("passed", c_uint32),
        *_string_out("name"),
        *_string_out("detail"),
    ]


class MemoryPlan(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("fits", c_uint32),
        ("backend", c_int32),
        ("context_length", c_uint32),
        ("fitting_context_length", c_uint32),
        ("cpu_expert_layers", c_uint32),
        ("cpu_layers", c_uint32),
        ("reserved", c_uint32),
        ("device_bytes", c_uint64),
        ("host_bytes", c_uint64),
        ("needed_bytes", c_uint64),
        ("available_bytes", c_uint64),
    ]


class ModelInfo(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("backend", c_int32),
        ("vocabulary_size", c_uint32),
        ("context_length", c_uint32),
        ("device_bytes", c_uint64),
        ("host_bytes", c_uint64),
        *_string_out("architecture"),
        *_string_out("device"),
    ]


class PathInfo(Sized):
    _fields_ = [("size", c_uint32), ("state", c_int32), *_string_out("reason")]


class Sampling(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("temperature", c_float),
        ("top_k", c_uint32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repetition_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("seed", c_uint64),
        ("penalty_window", c_uint64),
        ("bias_tokens", POINTER(c_int32)),
        ("bias_values", POINTER(c_float)),
        ("bias_count", c_uint64),
    ]


class Stage(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("reserved", c_uint32),
        *_string_out("name"),
        *_string_out("kernel"),
        ("bytes", c_uint64),
        ("seconds", c_double),
    ]


class Message(Sized):
    _fields_ = [("size", c_uint32), ("reserved", c_uint32), *_string("role"), *_string("content")]


class Request(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("flags", c_uint32),
        ("messages", POINTER(Message)),
        ("message_count", c_uint64),
        *_string("messages_json"),
        *_string("raw_text"),
        ("raw_tokens", POINTER(c_int32)),
        ("raw_token_count", c_uint64),
        *_string("tools_json"),
        *_string("chat_template"),
        ("sampling", POINTER(Sampling)),
        ("stops", POINTER(c_char_p)),
        ("stop_lengths", POINTER(c_uint64)),
        ("stop_count", c_uint64),
        ("max_tokens", c_uint32),
        ("think", c_int32),
        ("think_budget", c_uint32),
        ("top_logprobs", c_uint32),
        *_string("schema_json"),
        *_string("tool_name"),
        ("tool_choice", c_int32),
        ("reserved", c_uint32),
    ]


class Event(Sized):
    _fields_ = [
        ("size", c_uint32),
        ("kind", c_int32),
        *_string_out("text"),
        ("end_reason", c_int32),
        ("prompt_tokens", c_uint32),
        ("reused_tokens", c_uint32),
        ("processed_tokens", c_uint32),
        ("generated_tokens", c_uint32),
        ("drafted_tokens", c_uint32),
        ("accepted_tokens", c_uint32),
        ("dropped_messages", c_uint32),
        ("cut_short", c_uint32),
        ("token", c_int32),
        ("logprob", c_float),
        ("top_count", c_uint32),
        ("top_tokens", POINTER(c_int32)),
        ("top_logprobs", POINTER(c_float)),
        *_string_out("tool_name"),
        *_string_out("tool_call_id"),
    ]


DeviceCallback = CFUNCTYPE(None, c_void_p, POINTER(DeviceInfo))
CheckCallback = CFUNCTYPE(None, c_void_p, POINTER(Check))
StageCallback = CFUNCTYPE(None, c_void_p, POINTER(Stage))

_STATUS = c_int32
_HANDLE = c_void_p
_NEW = POINTER(c_void_p)  # a place for a handle
_ERROR = POINTER(c_void_p)
_TEXT = (c_char_p, c_uint64)
_TOKENS = (POINTER(c_int32), c_uint64)
_TEXT_OUT = (*_TEXT, POINTER(c_uint64))
_TOKENS_OUT = (*_TOKENS, POINTER(c_uint64))

# Each function's result, and then its parameters.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "version": (c_uint32,),
    "error_status": (_STATUS, _HANDLE),
    "error_message": (c_char_p, _HANDLE),
    "error_free": (None, _HANDLE),
    "path_name": (c_char_p, c_uint64),
    "config_init": (_STATUS, POINTER(Config), c_uint32),
    "list_devices": (_STATUS, POINTER(Config), DeviceCallback, c_void_p, _ERROR),
    "selftest": (_STATUS, POINTER(Config), CheckCallback, c_void_p, _ERROR),
    "selftest_only": (_STATUS, POINTER(Config), *_TEXT, CheckCallback, c_void_p, _ERROR),
    "plan_memory": (_STATUS, *_TEXT, POINTER(Config), POINTER(MemoryPlan), _ERROR),
    "model_load": (_STATUS, *_TEXT, POINTER(Config), _NEW, _ERROR),
    "model_free": (None, _HANDLE),
    "model_get_info": (_STATUS, _HANDLE, POINTER(ModelInfo), _ERROR),
    "model_get_path": (_STATUS, _HANDLE, c_uint64, POINTER(PathInfo), _ERROR),
    "model_describe": (_STATUS, _HANDLE, c_uint32, *_TEXT_OUT, _ERROR),
    "tokenize": (_STATUS, _HANDLE, *_TEXT, c_uint32, *_TOKENS_OUT, _ERROR),
    "detokenize": (_STATUS, _HANDLE, *_TOKENS, *_TEXT_OUT, _ERROR),
    "sampling_init": (_STATUS, POINTER(Sampling), c_uint32),
    "context_create": (_STATUS, _HANDLE, _NEW, _ERROR),
    "context_free": (None, _HANDLE),
    "context_eval": (_STATUS, _HANDLE, *_TOKENS, c_uint64, POINTER(c_float), c_uint64, _ERROR),
    "context_generate": (_STATUS, _HANDLE, *_TOKENS, POINTER(Sampling), *_TOKENS, _ERROR),
    "context_profile": (_STATUS, _HANDLE, *_TOKENS, StageCallback, c_void_p, _ERROR),
    "context_profile_step": (_STATUS, POINTER(_HANDLE), *_TOKENS, StageCallback, c_void_p, _ERROR),
    "context_length": (_STATUS, _HANDLE, POINTER(c_uint64), _ERROR),
    "context_reset": (_STATUS, _HANDLE, _ERROR),
    "context_cancel": (_STATUS, _HANDLE),
    "message_init": (_STATUS, POINTER(Message), c_uint32),
    "request_init": (_STATUS, POINTER(Request), c_uint32),
    "prompt_text": (_STATUS, _HANDLE, POINTER(Request), *_TEXT_OUT, _ERROR),
    "prompt_tokens": (_STATUS, _HANDLE, POINTER(Request), *_TOKENS_OUT, _ERROR),
    "chat_create": (_STATUS, _HANDLE, _NEW, _ERROR),
    "chat_free": (None, _HANDLE),
    "chat_set_wake": (_STATUS, _HANDLE, WakeCallback, c_void_p, _ERROR),
    "chat_send": (_STATUS, _HANDLE, POINTER(Request), _ERROR),
    "chat_next": (_STATUS, _HANDLE, c_int32, POINTER(Event), _ERROR),
    "chat_cancel": (_STATUS, _HANDLE),
    "chat_stop": (_STATUS, _HANDLE),
    "chat_set_background": (_STATUS, _HANDLE, c_uint32),
    "chat_messages": (_STATUS, _HANDLE, *_TEXT_OUT, _ERROR),
    "chat_fork": (_STATUS, _HANDLE, _NEW, _ERROR),
    "chat_save": (_STATUS, _HANDLE, *_TEXT, _ERROR),
    "chat_load": (_STATUS, _HANDLE, *_TEXT, _ERROR),
    "chat_file_messages": (_STATUS, *_TEXT, *_TEXT_OUT, _ERROR),
}
