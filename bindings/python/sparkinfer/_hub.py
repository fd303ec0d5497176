"""Turns a name on the hub into a local path, with the files that the program would choose."""

import json
import posixpath
from pathlib import Path

from ._config import logger
from ._errors import FileError, InvalidArgumentError, UnsupportedError
from ._hub_names import MODEL_FILE, Reference, choose_gguf, gguf_parts, parse_reference
from ._hub_repository import Progress, Repository, cached_commits, remembered_commit
from ._hub_requests import Hub, Unreachable
from ._hub_support import check_folder, check_headers

_OPTIONAL_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/tool_use.jinja",
)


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
    repository.require_weights([folder + shard for shard in shards])
    return config.parent


def _fetch(repository: Repository, reference: Reference, vocabulary_only: bool) -> Path:
    path = reference.path
    if not MODEL_FILE.search(path):
        if path.endswith((".safetensors", ".json")):  # a folder's files only make sense together
            path = posixpath.dirname(path)
        folder = posixpath.join(path, "")
        if not reference.quantisation and (
            found := _fetch_folder(repository, folder, vocabulary_only)
        ):
            return found
        path = choose_gguf(reference, folder, repository.files())
    parts = gguf_parts(path)
    # The vocabulary of any architecture can be used, and whether an HFQ file is supported also
    # depends on its scales, which are not in its header.
    if not vocabulary_only and path.endswith(".gguf"):
        check_headers(repository, parts)
    return repository.require_weights(parts)[0]


def _fetch_from_hub(repository: Repository, reference: Reference, vocabulary_only: bool) -> Path:
    try:
        model = _fetch(repository, reference, vocabulary_only)
    except FileError as error:
        # A mirror that never named a commit may not know the repository at all.
        if repository.commit is None:
            raise Unreachable(str(error)) from error
        raise
    repository.remember_commit()
    return model


def _find_in_cache(reference: Reference, vocabulary_only: bool) -> tuple[Path, str] | str:
    """The model and its commit, or else why there is none.

    Fetching one file of a new commit leaves the others behind in older ones, so all are searched.
    """
    from huggingface_hub import constants

    for commit in cached_commits(reference):
        try:
            return _fetch(Repository(reference, commit=commit), reference, vocabulary_only), commit
        except FileError:
            continue
        except InvalidArgumentError as error:
            return f"In the cache, {error}"
    return f"The cache in {constants.HF_HUB_CACHE} has no whole copy"


def fetch_model(
    reference: str, vocabulary_only: bool = False, *, progress: Progress | None = None
) -> Path:
    """Downloads a model, named with "hf:" or by its URL, and gives its path in the hub's cache.

    `progress(done_bytes, total_bytes)` follows the weights that the cache lacks, on this thread.
    Its exception stops the download, which a later call resumes.
    Raises UnsupportedError, before the weights are fetched, for a model that the library lacks.
    """
    parsed = parse_reference(reference)
    try:
        from huggingface_hub import constants
    except ImportError as error:
        raise UnsupportedError("hf: names need the package huggingface_hub") from error
    cached = _find_in_cache(parsed, vocabulary_only)
    why_cache = "HF_HUB_OFFLINE is set"
    if not constants.HF_HUB_OFFLINE:
        repository = Repository(parsed, Hub(waits=isinstance(cached, str)), progress=progress)
        try:
            return _fetch_from_hub(repository, parsed, vocabulary_only)
        except Unreachable as error:
            why_cache = str(error)
    if isinstance(cached, str):
        raise FileError(f"cannot get {reference}: {why_cache}. {cached}")
    model, commit = cached
    if not constants.HF_HUB_OFFLINE or commit != remembered_commit(parsed):
        logger.warning("using the cached copy of %s at %s: %s", reference, commit, why_cache)
    return model
