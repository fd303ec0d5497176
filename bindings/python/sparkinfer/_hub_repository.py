"""One model repository, seen through the cache that Hugging Face's clients share."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ._errors import FileError, InvalidArgumentError
from ._hub_names import Reference
from ._hub_requests import Hub, Unreachable

Progress = Callable[[int, int], object]

_COMMIT = re.compile(r"[0-9a-f]{40}")
_SHA256 = re.compile(r"[0-9a-f]{64}")
_FILE_NAME = re.compile(r"[^./\0][^/\0]*")


def _folder_of(name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))


def _commit_in(reference: Path) -> str | None:
    commit = reference.read_text(errors="replace").strip() if reference.is_file() else ""
    return commit if _COMMIT.fullmatch(commit) else None


def remembered_commit(wanted: Reference) -> str | None:
    """The commit that the cache takes for the revision."""
    if _COMMIT.fullmatch(wanted.revision):
        return wanted.revision
    return _commit_in(_folder_of(wanted.repository) / "refs" / wanted.revision)


def cached_commits(wanted: Reference) -> list[str]:
    """That commit. For main, the cache's others follow from new to old, but for other branches'."""
    folder = _folder_of(wanted.repository)
    named = {_commit_in(reference) for reference in folder.glob("refs/**/*")}
    snapshots = sorted(folder.glob("snapshots/*"), key=os.path.getmtime, reverse=True)
    others = [path.name for path in snapshots if path.name not in named]
    commits = [remembered_commit(wanted), *(others if wanted.revision == "main" else [])]
    return [commit for commit in commits if commit]


class Repository:
    """The revision as `hub` has it now, or else `commit`, for which the cache alone answers."""

    def __init__(
        self,
        wanted: Reference,
        hub: Hub | None = None,
        commit: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.name = wanted.repository
        self.commit = wanted.revision if _COMMIT.fullmatch(wanted.revision) else commit
        self._wanted = wanted
        self._hub = hub
        self._progress = progress
        self._folder = _folder_of(self.name)
        self._looked_up: dict[str, Any] = {}

    def has(self, file: str) -> bool:
        """Whether the file exists. It is not downloaded."""
        return bool(self._cached(file) or self._metadata(file))

    def bytes_to_download(self, file: str) -> int:
        """0 if the cache has the file, or there is none."""
        metadata = None if self._cached(file) else self._metadata(file)
        if not metadata or self._cached(file) or self._blob(metadata).exists():
            return 0
        return int(metadata.size or 0)  # a small file may come without its size

    def find(self, file: str) -> Path | None:
        """The file's path in the cache, downloaded if need be."""
        from huggingface_hub import constants, hf_hub_download

        hub = self._hub
        if hub is None or not self.has(file) or self._cached(file):
            return self._cached(file)
        # The client refuses a huge file unless Xet storage serves it, which mirrors do not.
        is_huge = self.bytes_to_download(file) > constants.MAX_HTTP_DOWNLOAD_SIZE
        metadata = self._metadata(file)
        if is_huge and metadata.xet_file_data is None and _SHA256.fullmatch(metadata.etag):
            self._download_in_ranges(file)
        path = hub.ask(
            lambda: hf_hub_download(self.name, file, revision=self.commit, token=hub.token)
        )
        return Path(path)

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise FileError(f"{self.name} has no file {file}")

    def require_weights(self, files: list[str]) -> list[Path]:
        """As `require`, with reports of the progress over all the files."""
        if progress := self._progress:
            sizes = {file: size for file in files if (size := self.bytes_to_download(file))}
            done, total = 0, sum(sizes.values())

            def report(held: int) -> None:
                progress(done + held, total)

            for file, size in sizes.items():
                # The client reports from other threads, where no exception could stop it.
                if _SHA256.fullmatch(self._metadata(file).etag):
                    self._download_in_ranges(file, report)
                self.require(file)
                report(size)
                done += size
        return [self.require(file) for file in files]

    def fetch_start(
        self, file: str, partial: Path, count: int, report: Callable[[int], None] | None = None
    ) -> None:
        """Extends `partial` to the first `count` bytes of a file to download."""
        assert self._hub is not None
        self._hub.download_start(self._url(file), partial, count, report)

    def files(self) -> list[str]:
        if self._hub is not None:
            return self._hub.list_files(self.name, self.commit or self._wanted.revision)
        snapshot = self._folder / "snapshots" / str(self.commit)
        return [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")]

    def remember_commit(self) -> None:
        """Makes this commit the one that offline runs try first, once all its files are there."""
        if self.commit and self.commit != remembered_commit(self._wanted):
            target = self._folder / "refs" / self._wanted.revision
            partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.partial")
            with suppress(OSError):  # a read-only cache still serves what it has
                partial.parent.mkdir(parents=True, exist_ok=True)
                partial.write_text(self.commit)
                partial.replace(target)

    def _cached(self, file: str) -> Path | None:
        if {"", ".", ".."} & set(file.split("/")) or "\0" in file:
            raise InvalidArgumentError(f"{file!r} is not a file name inside a repository")
        path = self._folder / "snapshots" / self.commit / file if self.commit else None
        return path if path and path.exists() else None

    def _blob(self, metadata: Any) -> Path:
        return self._folder / "blobs" / str(metadata.etag)

    def _url(self, file: str) -> str:
        from huggingface_hub import hf_hub_url

        return hf_hub_url(self.name, file, revision=self.commit or self._wanted.revision)

    def _metadata(self, file: str) -> Any:
        """The client's HfFileMetadata, or None if there is no such file."""
        if self._hub is not None and file not in self._looked_up:
            self._looked_up[file] = self._look_up(self._hub, file)
        return self._looked_up.get(file)

    def _look_up(self, hub: Hub, file: str) -> Any:
        from huggingface_hub import get_hf_file_metadata

        if self.commit and (self._folder / ".no_exist" / self.commit / file).exists():
            return None
        try:
            metadata = hub.ask(lambda: get_hf_file_metadata(self._url(file), token=hub.token))
        except Unreachable as error:
            if error.response is None or error.response.status_code != 404:
                raise
            self._learn_commit(error.response.headers.get("x-repo-commit"))
            code = error.response.headers.get("x-error-code")
            # A mirror's plain 404 may only mean that it lacks the file for now.
            if code == "EntryNotFound":
                self._mark_absent(file)
            elif code is not None:
                raise
            return None
        self._learn_commit(metadata.commit_hash)
        # What the hub says becomes a path, so it is checked first.
        if not self.commit or not _FILE_NAME.fullmatch(metadata.etag or ""):
            raise Unreachable(f"the hub gave no commit and hash for {file}, as a model hub does")
        return metadata

    def _learn_commit(self, given: str | None) -> None:
        if not self.commit and given and _COMMIT.fullmatch(given):
            self.commit = given

    def _mark_absent(self, file: str) -> None:
        """The mark only saves a request, so a read-only cache can do without."""
        if self.commit:
            mark = self._folder / ".no_exist" / self.commit / file
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def _download_in_ranges(self, file: str, report: Callable[[int], None] | None = None) -> None:
        """Puts a large file's contents where the client finds them."""
        from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

        metadata = self._metadata(file)
        blob = self._blob(metadata)
        partial = blob.with_suffix(".incomplete")
        lock = self._folder.parent / ".locks" / self._folder.name / f"{blob.name}.lock"
        for folder in (blob.parent, lock.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with WeakFileLock(lock):
            if blob.exists():
                return
            self.fetch_start(file, partial, metadata.size, report)
            with partial.open("rb") as contents:
                os.fsync(contents)  # or a power cut could leave the final name on unwritten blocks
                is_right = hashlib.file_digest(contents, "sha256").hexdigest() == blob.name
            if not is_right:
                partial.unlink()
                raise Unreachable(f"the download of {file} had the wrong hash, and was deleted")
            partial.replace(blob)
