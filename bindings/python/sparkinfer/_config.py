"""How a model is loaded."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_uint32
from typing import Literal, TypedDict

from . import _header as h
from ._arguments import choice, given_options, integers, set_integers, set_string
from ._errors import InvalidArgumentError
from ._library import fetch_bytes, lib, read_text

StrPath = str | os.PathLike[str]

logger = logging.getLogger("sparkinfer")
logger.addHandler(logging.NullHandler())


class LoadOptions(TypedDict, total=False):
    """The fields of sparkinfer_config. None, like absence, means the library's default."""

    backend: Literal["auto", "cpu", "cuda", "hip", "vulkan"] | None
    devices: Sequence[int] | None
    split: Literal["layers", "tensor", "mpi"] | None
    file_access: Literal["map", "copy"] | None
    offload: Literal["auto", "none"] | None
    chats: int | None
    rank_timeout_ms: int | None
    kernels: Literal["best", "portable", "avx2", "avx_vnni", "avx512"] | None
    threads: int | None
    context_length: int | None
    memory_budget: int | None
    checkpoint_budget: int | None
    kv_type: Literal["f16", "q8"] | None
    quantize: Literal["none", "q8_0", "q4_k", "mq4v2"] | None
    enable_paths: Iterable[str] | None
    disable_paths: Iterable[str] | None
    draft: Literal["none", "mtp", "ngram", "model"] | None
    draft_path: StrPath | None
    draft_width: int | None
    vocabulary_only: bool | None
    module_directory: StrPath | None
    cache_directory: StrPath | None


def path_bits() -> dict[str, int]:
    names = {1 << shift: lib.path_name(1 << shift) for shift in range(64)}
    return {name.decode(): bit for bit, name in names.items() if name}


def kernel_paths() -> list[str]:
    """The names that `enable_paths` and `disable_paths` take."""
    return list(path_bits())


def _path_mask(names: Iterable[str]) -> int:
    bits = path_bits()
    mask = 0
    for name in [names] if isinstance(names, str) else names:
        if name not in bits:
            raise InvalidArgumentError(f"unknown kernel path {name!r}; there are {', '.join(bits)}")
        mask |= bits[name]
    return mask


def _write_log(_user: int, level: int, text: int, length: int) -> None:
    severity = logging.getLevelNamesMapping().get(h.Log(level).name, logging.ERROR)
    logger.log(severity, "%s", read_text(text, length))


_log_callback = h.LogCallback(_write_log)


def local_path(name: StrPath) -> bytes:
    """The path for an "ollama:" name. Any other name stays as it is."""
    texts = [name, os.environ.get("OLLAMA_MODELS", ""), os.environ.get("HOME", "")]
    model, store, home = map(os.fsencode, texts)
    return fetch_bytes(
        lib.resolve_ollama_name, model, len(model), store, len(store), home, len(home)
    )


def make_config(options: Mapping[str, object]) -> h.Config:
    given = given_options(options, LoadOptions)
    config = h.Config()
    lib.config_init(config, config.size)
    config.log = _log_callback
    config.vocabulary_only = bool(given.get("vocabulary_only"))
    config.enable_paths = _path_mask(given.get("enable_paths", ()))
    config.disable_paths = _path_mask(given.get("disable_paths", ()))
    set_integers(
        config,
        given,
        "threads",
        "context_length",
        "memory_budget",
        "checkpoint_budget",
        "draft_width",
        "chats",
        "rank_timeout_ms",
    )
    for name, constants in (
        ("backend", h.Backend),
        ("split", h.Split),
        ("offload", h.Offload),
        ("file_access", h.FileAccess),
        ("kernels", h.Kernels),
        ("kv_type", h.Kv),
        ("quantize", h.Quantize),
        ("draft", h.Draft),
    ):
        if name in given:
            setattr(config, name, choice(constants, given[name], name))
    if "draft_path" in given:
        set_string(config, "draft_path", local_path(given["draft_path"]))
    for name in ("module_directory", "cache_directory"):
        if name in given:
            set_string(config, name, os.fsencode(given[name]))
    if "devices" in given:
        devices = integers(c_uint32, given["devices"], "device")
        config.devices, config.device_count = devices, len(devices)
    return config
