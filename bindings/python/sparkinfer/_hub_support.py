"""Asks the library whether it can run a model, before the weights are downloaded.

Only the answer "unsupported" stops a download. Any other error may come from the weights' absence,
or from a drafter's lack of its target, and the real load reports it if it remains.
"""

import os
import posixpath
import tempfile
from ctypes import c_void_p
from pathlib import Path

from . import _header as h
from ._config import make_config
from ._errors import Error, error_for
from ._handle import process
from ._hub_repository import Repository
from ._library import Function, call, lib

# Nothing gives a header's length, so longer and longer starts of the file are tried. A vocabulary
# of 250,000 tokens takes about 11 MiB, and the later parts of a split file have none.
_SHORTEST_START = 4 << 20
_LONGEST_START = 64 << 20


def _ask_library(path: Path, name: str) -> bool:
    """Returns whether the library could read the whole header. `path` stands in for `name`."""
    # The CPU runs every supported model.
    config = make_config({"backend": "cpu"})
    config.log = h.LogCallback()  # the real load gives any warnings
    encoded = os.fsencode(path)

    def attempt(function: Function, result: object, may_refuse: bool) -> h.Status | None:
        try:
            process.run(lambda _: call(function, encoded, len(encoded), config, result))
        except Error as error:
            if error.status is None:
                raise
            if error.status == h.Status.UNSUPPORTED and may_refuse:
                reason = str(error).replace(str(path), path.name)
                message = f"the weights of {name} were not downloaded: {reason}"
                raise error_for(error.status, message) from None
            return error.status
        return None

    # A drafter's vocabulary is never read.
    may_be_drafter = attempt(lib.plan_memory, h.MemoryPlan(), True) == h.Status.BAD_MODEL
    config.vocabulary_only = True
    vocabulary = c_void_p()
    failure = attempt(lib.model_load, vocabulary, not may_be_drafter)
    lib.model_free(vocabulary)
    return failure is None or not may_be_drafter


def check_folder(repository: Repository, folder: Path) -> None:
    """`folder` is in the cache, and has the model's configuration and tokenizer."""
    _ask_library(folder, f"hf:{repository.name}")


def check_headers(repository: Repository, parts: list[str]) -> None:
    """`parts` are the files of one GGUF model, of which only the starts are downloaded.

    The library sees sparse files of the real sizes, which hold zeros after their starts.
    """
    sizes = {part: repository.bytes_to_download(part) for part in parts}
    if max(sizes.values()) <= _SHORTEST_START:
        return
    with tempfile.TemporaryDirectory(prefix="sparkinfer-") as folder:
        stand_ins = {part: Path(folder, posixpath.basename(part)) for part in parts}

        def extend(part: str, count: int) -> None:
            repository.fetch_start(part, stand_ins[part], min(count, sizes[part]))
            os.truncate(stand_ins[part], sizes[part])

        for part in parts:
            if sizes[part] > _SHORTEST_START:
                extend(part, _SHORTEST_START)
            else:
                stand_ins[part].symlink_to(repository.require(part).absolute())
        first, count = parts[0], _SHORTEST_START
        name = f"hf:{repository.name}/{first}"
        while not _ask_library(stand_ins[first], name) and count < min(
            _LONGEST_START, sizes[first]
        ):
            os.truncate(stand_ins[first], count)
            count *= 2
            extend(first, count)
