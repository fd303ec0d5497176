"""Turns hf:owner/repo[/file] into a local path, with the files that the program would choose."""

import json
import posixpath
import re
from pathlib import Path

from ._config import logger
from ._errors import FileError, InvalidArgumentError, UnsupportedError

_REFERENCE = re.compile(r"hf:([\w-][\w.-]*/[\w-][\w.-]*)(?:/(.*?))?/*", re.ASCII)
_MODEL_FILE = re.compile(r"\.(gguf|hfq|mq[^./]*)$")
_SPLIT_GGUF = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_OPTIONAL_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
)


class _Unreachable(Exception):
    """The hub gave no answer about a file: neither the file, nor that it is absent."""


class _Repository:
    """One commit of a repository: the first that the hub, or else the cache, gives."""

    def __init__(self, name: str, online: bool) -> None:
        self.name = name
        self._online = online
        self._commit: str | None = None

    def find(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        if {"", ".", ".."} & set(file.split("/")) or "\0" in file:
            raise InvalidArgumentError(f"{file!r} is not a file name inside a repository")
        try:
            path = hf_hub_download(
                self.name, file, revision=self._commit, local_files_only=not self._online
            )
        except Exception as error:  # its HTTP client's exceptions share no base with its own
            unanswered = isinstance(error, errors.LocalEntryNotFoundError)
            if unanswered and not self._online:
                return None
            if not unanswered and isinstance(error, errors.EntryNotFoundError):
                return None
            # The client reports a mirror's 404 as a miss in the cache, with the 404 as its cause.
            if _is_404(error) or _is_404(error.__cause__):
                return None
            raise _Unreachable(str(error.__cause__ or error)) from error
        self._commit = Path(path).parents[file.count("/")].name
        return Path(path)

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise FileError(f"{self.name} has no file {file}")

    def files(self) -> list[str]:
        from huggingface_hub import constants, model_info

        if self._online:
            try:
                info = model_info(self.name, revision=self._commit or "main")
            except Exception as error:
                raise _Unreachable(str(error)) from error
            return [file.rfilename for file in info.siblings or ()]
        cache = Path(constants.HF_HUB_CACHE, "models--" + self.name.replace("/", "--"))
        main = cache / "refs" / "main"
        if not main.exists():
            return []
        snapshot = cache / "snapshots" / main.read_text().strip()
        return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]


def _is_404(error: BaseException | None) -> bool:
    """A mirror may say that a file is absent without the hub's error code."""
    response = getattr(error, "response", None)
    return (
        response is not None
        and response.status_code == 404
        and response.headers.get("x-error-code") != "RepoNotFound"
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


def _fetch_folder(repository: _Repository, folder: str, vocabulary_only: bool) -> Path | None:
    """Asks for files by name, since mirrors often cannot list them."""
    config = repository.find(folder + "config.json")
    if not config or not repository.find(folder + "tokenizer.json"):
        return None
    for name in _OPTIONAL_FILES:
        repository.find(folder + name)
    if not vocabulary_only and not repository.find(folder + "model.safetensors"):
        index = repository.find(folder + "model.safetensors.index.json")
        if not index:
            return None
        for shard in _shards(index):
            repository.require(folder + shard)
    return config.parent


def _only_gguf(repository: _Repository, folder: str) -> str:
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


def _fetch(repository: _Repository, path: str, vocabulary_only: bool) -> Path:
    if not _MODEL_FILE.search(path):
        if path.endswith((".safetensors", ".json")):  # a folder's files only make sense together
            path = posixpath.dirname(path)
        folder = posixpath.join(path, "")
        if found := _fetch_folder(repository, folder, vocabulary_only):
            return found
        path = _only_gguf(repository, folder)
    return [repository.require(part) for part in _gguf_parts(path)][0]


def fetch_model(reference: str, vocabulary_only: bool = False) -> Path:
    """Downloads "hf:owner/repo[/file]" to the Hugging Face cache, and gives its path there."""
    parsed = _REFERENCE.fullmatch(reference)
    if not parsed:
        raise InvalidArgumentError(f"{reference!r} is not of the form hf:owner/repo[/file]")
    try:
        from huggingface_hub import constants
    except ImportError as error:
        raise UnsupportedError("hf: names need the package huggingface_hub") from error
    name, path = parsed[1], parsed[2] or ""
    why_cache = "HF_HUB_OFFLINE is set"
    if not constants.HF_HUB_OFFLINE:
        try:
            return _fetch(_Repository(name, online=True), path, vocabulary_only)
        except _Unreachable as error:
            why_cache = str(error)
    try:
        model = _fetch(_Repository(name, online=False), path, vocabulary_only)
    except (FileError, _Unreachable):
        raise FileError(
            f"cannot get {reference}, and {constants.HF_HUB_CACHE} has no whole copy: {why_cache}"
        ) from None
    if not constants.HF_HUB_OFFLINE:
        logger.warning("using the cached copy of %s: %s", reference, why_cache)
    return model
