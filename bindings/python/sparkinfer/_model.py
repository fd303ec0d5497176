"""Models."""

import functools
import json
import threading
from collections.abc import Callable
from ctypes import c_uint32, c_void_p
from dataclasses import dataclass, field
from typing import Any, Unpack

from . import _header as h
from ._arguments import Tokens, integer, token_array, utf8
from ._chat import Chat
from ._config import LoadOptions, StrPath, local_path, make_config, path_bits
from ._context import Context
from ._handle import Handle, Resource, process
from ._hub import fetch_model
from ._hub_names import is_hub_name
from ._library import call, fetch_bytes, fetch_text, fetch_tokens, lib, read_text
from ._request import FLOAT_SETTINGS, Prompt, RequestOptions, make_request
from ._threads import Post, run_aside


@dataclass(frozen=True, slots=True)
class ModelInfo:
    architecture: str
    backend: str
    device: str
    vocabulary_size: int
    context_length: int
    device_bytes: int
    """As in the memory plan, for one context or chat."""
    host_bytes: int
    capabilities: frozenset[str]
    """Some of "tools", "thinking" and "infill"."""
    chat_template: str = field(repr=False)
    """Jinja source. It is empty if the model has no template."""


@dataclass(frozen=True, slots=True)
class PathInfo:
    state: str
    """One of "active", "off" and "declined"."""
    reason: str


class Model(Resource):
    """A loaded model. Any thread may use it. Its chats and contexts outlive its `close`."""

    def __init__(
        self,
        path: StrPath,
        *,
        progress: Callable[[int, int], object] | None = None,
        download_progress: Callable[[int, int], object] | None = None,
        **options: Unpack[LoadOptions],
    ) -> None:
        """Loads a GGUF or HFQ file, a folder, or a name such as "hf:owner/repo".

        Both callbacks take `(done_bytes, total_bytes)`, and run on this thread. An exception from
        one cancels the download or the load.
        """
        config = make_config(options)
        if isinstance(path, str) and is_hub_name(path):
            path = fetch_model(path, bool(config.vocabulary_only), progress=download_progress)
        name = local_path(path)
        cancelled = threading.Event()

        def load(post: Post) -> None:
            def report(_user: int, done: int, total: int) -> bool:
                if progress:
                    post(functools.partial(progress, done, total))
                return cancelled.is_set() or process.closed

            config.progress = h.ProgressCallback(report)
            process.run(
                lambda _: self._handle.create(self, lib.model_load, name, len(name), config)
            )

        self._handle = Handle("model", lib.model_free)
        try:
            run_aside(load, cancelled.set)
        except BaseException:
            self.close()
            process.require_open()  # exit cancels the load
            raise

    def chat(self, system: str | None = None) -> Chat:
        """A new chat. `system` starts each of its conversations that has no such message."""
        return self._handle.run(lambda model: Chat(lib.chat_create, model, system))

    def context(self) -> Context:
        info = self.info
        return self._handle.run(
            lambda model: Context(model, info.vocabulary_size, info.context_length)
        )

    @property
    def info(self) -> ModelInfo:
        def read(model: c_void_p) -> ModelInfo:
            info = h.ModelInfo()
            call(lib.model_get_info, model, info)
            return ModelInfo(
                architecture=read_text(info.architecture, info.architecture_length),
                backend=h.Backend(info.backend).name.lower(),
                device=read_text(info.device, info.device_length),
                vocabulary_size=info.vocabulary_size,
                context_length=info.context_length,
                device_bytes=info.device_bytes,
                host_bytes=info.host_bytes,
                capabilities=frozenset(
                    bit.name.lower() for bit in h.Capability if info.capabilities & bit
                ),
                chat_template=read_text(info.chat_template, info.chat_template_length),
            )

        return self._handle.run(read)

    @property
    def sampling(self) -> dict[str, Any]:
        """The model's default for each sampling option."""
        sampling = h.Sampling()
        self._handle.run(lambda model: call(lib.model_get_sampling, model, sampling))
        # Seven digits are what a C float holds, so 0.7 comes back as it was written.
        floats = {name: float(f"{getattr(sampling, name):.7g}") for name in FLOAT_SETTINGS}
        return floats | {"top_k": sampling.top_k, "penalty_window": sampling.penalty_window}

    @property
    def paths(self) -> dict[str, PathInfo]:
        """The state of each kernel path, by name."""

        def read(model: c_void_p, bit: int) -> PathInfo:
            info = h.PathInfo()
            call(lib.model_get_path, model, bit, info)
            reason = read_text(info.reason, info.reason_length)
            return PathInfo(h.PathState(info.state).name.lower(), reason)

        return self._handle.run(
            lambda model: {name: read(model, bit) for name, bit in path_bits().items()}
        )

    def describe(self, width: int = 1) -> dict[str, Any]:
        """The model's facts, its memory plan, and the kernels chosen for `width` rows."""
        rows = integer(c_uint32, width, "width")
        description: dict[str, Any] = json.loads(
            self._handle.run(lambda model: fetch_text(lib.model_describe, model, rows))
        )
        return description

    def tokenize(
        self, text: str, *, add_bos: bool = False, parse_control: bool = False
    ) -> list[int]:
        data = utf8(text, "the text")
        flags = h.TokenizeFlag.ADD_BOS if add_bos else 0
        flags |= h.TokenizeFlag.PARSE_CONTROL if parse_control else 0
        return self._handle.run(
            lambda model: fetch_tokens(lib.tokenize, model, data, len(data), flags)
        )

    def detokenize(self, tokens: Tokens) -> str:
        """Control tokens are spelled out. Bytes that are not UTF-8 become U+FFFD."""
        ids = token_array(tokens)
        return self._handle.run(lambda model: fetch_text(lib.detokenize, model, ids, len(ids)))

    def token_bytes(self, token: int) -> bytes:
        """What a token adds to a text, which may be part of a character."""
        [checked] = token_array([token])
        return self._handle.run(lambda model: fetch_bytes(lib.token_bytes, model, checked))

    def prompt_text(self, prompt: Prompt, **options: Unpack[RequestOptions]) -> str:
        """The prompt that a new chat would process for this request."""
        request = make_request(prompt, options)
        return self._handle.run(lambda model: fetch_text(lib.prompt_text, model, request))

    def prompt_tokens(self, prompt: Prompt, **options: Unpack[RequestOptions]) -> list[int]:
        request = make_request(prompt, options)
        return self._handle.run(lambda model: fetch_tokens(lib.prompt_tokens, model, request))
