"""Turns hf:owner/repo[/file] into a local path, with the files that the program would choose."""

import json
import posixpath
import re
from pathlib import Path

from ._config import logger
from ._errors import FileError, InvalidArgumentError, UnsupportedError
from ._hub_repository import Repository, cached_commits, remembered_commit
from ._hub_requests import Hub, Unreachable
from ._hub_support import check_folder, check_headers

_REFERENCE = re.compile(r"hf:([\w-][\w.-]*/[\w-][\w.-]*)(?:/(.*?))?/*", re.ASCII)
_MODEL_FILE = re.compile(r"\.(gguf|hfq|mq[^./]*)$")
_SPLIT_GGUF = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_OPTIONAL_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
)


def _gguf_parts(name: str) -> list[str]:
    split = _SPLIT_GGUF.fullmatch(name)
    if not split:
        return [name]
    count = int(split[2])
    return [f"{split[1]}-{part:05}-of-{count:05}.gguf" for part in range(1, max(count, 1) + 1)]


def _shards(index: Path) -> list[str]:
    try:
        shards = sorted(map(str, set(json.loads(index.read_bytes())["weight_map"].values())))
    except (ValueError, LookupError, TypeError, AttributeError):
        shards = []
    if not shards:
        raise FileError(f"{index} names no weight files")
    return shards


def _fetch_folder(repository: Repository, folder: str, vocabulary_only: bool) -> Path | None:
    """Asks for files by name, since mirrors often cannot list them."""
    config = repository.find(folder + "config.json")
    if not config or not repository.has(folder + "tokenizer.json"):
        return None
    for name in _OPTIONAL_FILES:
        repository.find(folder + name)
    # It comes last, so that a cached folder with a tokenizer has its templates too.
    repository.require(folder + "tokenizer.json")
    if vocabulary_only:
        return config.parent
    shards = ["model.safetensors"]
    if not repository.has(folder + shards[0]):
        index = repository.find(folder + "model.safetensors.index.json")
        if not index:
            return None
        shards = _shards(index)
    if any(repository.bytes_to_download(folder + shard) for shard in shards):
        check_folder(repository, config.parent)
    for shard in shards:
        repository.require(folder + shard)
    return config.parent


def _only_gguf(repository: Repository, folder: str) -> str:
    models = {
        _gguf_parts(name)[0]
        for name in repository.files()
        if name.startswith(folder) and name.endswith(".gguf") and "mmproj" not in name
    }
    if not models:
        raise FileError(
            f"found no model in {repository.name}/{folder}: it takes config.json, tokenizer.json "
            "and safetensors weights, or a GGUF file, named as hf:owner/repo/file.gguf"
        )
    if len(models) > 1:
        names = "".join(f"\n  hf:{repository.name}/{name}" for name in sorted(models))
        raise InvalidArgumentError(f"{repository.name} has several models; name one:{names}")
    return models.pop()


def _fetch(repository: Repository, path: str, vocabulary_only: bool) -> Path:
    if not _MODEL_FILE.search(path):
        if path.endswith((".safetensors", ".json")):  # a folder's files only make sense together
            path = posixpath.dirname(path)
        folder = posixpath.join(path, "")
        if found := _fetch_folder(repository, folder, vocabulary_only):
            return found
        path = _only_gguf(repository, folder)
    parts = _gguf_parts(path)
    # The vocabulary of any architecture can be used, and whether an HFQ file is supported also
    # depends on its scales, which are not in its header.
    if not vocabulary_only and path.endswith(".gguf"):
        check_headers(repository, parts)
    return [repository.require(part) for part in parts][0]


def _fetch_from_hub(name: str, path: str, vocabulary_only: bool, waits: bool) -> Path:
    repository = Repository(name, Hub(waits))
    try:
        model = _fetch(repository, path, vocabulary_only)
    except FileError as error:
        # A mirror that never named a commit may not know the repository at all.
        if repository.commit is None:
            raise Unreachable(str(error)) from error
        raise
    repository.remember_commit()
    return model


def _find_in_cache(name: str, path: str, vocabulary_only: bool) -> tuple[Path, str] | str:
    """The model and its commit, or else why there is none.

    Fetching one file of a new commit leaves the others behind in older ones, so all are searched.
    """
    from huggingface_hub import constants

    for commit in cached_commits(name):
        try:
            return _fetch(Repository(name, commit=commit), path, vocabulary_only), commit
        except FileError:
            continue
        except InvalidArgumentError as error:
            return f"In the cache, {error}"
    return f"The cache in {constants.HF_HUB_CACHE} has no whole copy"


def fetch_model(reference: str, vocabulary_only: bool = False) -> Path:
    """Downloads "hf:owner/repo[/file]" to the Hugging Face cache, and gives its path there.

    Raises UnsupportedError, before the weights are fetched, for a model that the library lacks.
    """
    parsed = _REFERENCE.fullmatch(reference)
    if not parsed:
        raise InvalidArgumentError(f"{reference!r} is not of the form hf:owner/repo[/file]")
    try:
        from huggingface_hub import constants
    except ImportError as error:
        raise UnsupportedError("hf: names need the package huggingface_hub") from error
    name, path = parsed[1], parsed[2] or ""
    cached = _find_in_cache(name, path, vocabulary_only)
    why_cache = "HF_HUB_OFFLINE is set"
    if not constants.HF_HUB_OFFLINE:
        try:
            return _fetch_from_hub(name, path, vocabulary_only, waits=isinstance(cached, str))
        except Unreachable as error:
            why_cache = str(error)
    if isinstance(cached, str):
        raise FileError(f"cannot get {reference}: {why_cache}. {cached}")
    model, commit = cached
    if not constants.HF_HUB_OFFLINE or commit != remembered_commit(name):
        logger.warning("using the cached copy of %s at %s: %s", reference, commit, why_cache)
    return model
