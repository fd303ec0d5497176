"""Finds the paths that have changed since a commit that is known to be good."""

import os
import subprocess
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path


def git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", "-C", root, *arguments], text=True)


def try_git(root: Path, *arguments: str) -> list[str]:
    """The words that Git prints, or none if it fails, as it does when there is no upstream."""
    result = subprocess.run(["git", "-C", root, *arguments], capture_output=True, text=True)
    return result.stdout.split() if result.returncode == 0 else []


def project_files(root: Path, *patterns: str) -> list[str]:
    """Those that Git tracks or would track, and that exist."""
    listed = git(root, "ls-files", "-z", "-co", "--exclude-standard", "--", *patterns)
    return sorted(name for name in set(listed.split("\0")) if (root / name).is_file())


@dataclass(frozen=True)
class Changes:
    paths: frozenset[str]
    since: str

    def matching(self, *patterns: str) -> list[str]:
        """In a pattern, * also matches slashes."""
        return sorted(p for p in self.paths if any(fnmatchcase(p, each) for each in patterns))


def everything(root: Path) -> Changes:
    return Changes(frozenset(project_files(root)), "the beginning")


def changes_since(root: Path, commit: str) -> Changes:
    """With uncommitted edits, new files, deleted files, and both names of a renamed one."""
    edited = git(root, "diff", "-z", "--name-only", "--no-renames", commit, "--")
    new = git(root, "ls-files", "-z", "--others", "--exclude-standard")
    name = git(root, "rev-parse", "--short", commit).strip()
    return Changes(frozenset((edited + new).split("\0")) - {""}, name)


def last_commit_and_later(root: Path) -> Changes:
    has_parent = try_git(root, "rev-parse", "--verify", "HEAD~")
    return changes_since(root, "HEAD~") if has_parent else everything(root)


def latest_changes(root: Path) -> Changes:
    """The uncommitted ones, or else those of the last commit."""
    uncommitted = changes_since(root, "HEAD")
    return uncommitted if uncommitted.paths else last_commit_and_later(root)


def passes_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "sparkinfer-tests" / "passed"


def clean_commit(root: Path) -> str | None:
    """The commit that the working tree equals, if there is one."""
    return None if changes_since(root, "HEAD").paths else git(root, "rev-parse", "HEAD").strip()


def record_pass(commit: str) -> None:
    passes_folder().mkdir(parents=True, exist_ok=True)
    (passes_folder() / commit).touch()


def unchecked_changes(root: Path) -> Changes:
    """Since the newest commit that passed on this machine, or that this clone got from elsewhere.

    A fresh clone on a new machine knows of no such commit, and takes its last commit's changes.
    """
    upstream = try_git(root, "merge-base", "HEAD", "@{upstream}")
    cloned = try_git(root, "reflog", "--format=%H", "HEAD")[-1:]
    history = git(root, "rev-list", "--first-parent", "HEAD").split()
    # CI clones the very commit that it is to test.
    good = {*upstream, *cloned} - {history[0]}
    good |= {path.name for path in passes_folder().glob("*")}
    for commit in history:
        if commit in good:
            return changes_since(root, commit)
    guess = last_commit_and_later(root)
    return Changes(guess.paths, f"{guess.since} (no commit is known to be good: see --since)")
