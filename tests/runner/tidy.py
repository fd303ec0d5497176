"""Runs clang-tidy on the sources that have changed, and on those that include a changed file."""

import json
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .changes import Changes, project_files
from .shell import BUILD, CORES, ROOT, Shell, StepFailed

# Their users compile these, and not CMake.
APART = ("bindings/*.c", "tests/abi/*.c", "tests/packages/*.c")
DESKTOP = "*/desktop/*.cpp"


def read_dependencies(listing: str, build: Path) -> dict[Path, set[Path]]:
    """From `ninja -t deps`: for each source, itself and every file that any build of it read."""
    read: dict[Path, set[Path]] = {}
    for entry in listing.split("\n\n"):
        files = [Path(os.path.normpath(build / line.strip())) for line in entry.splitlines()[1:]]
        if files:
            read.setdefault(files[0], set()).update(files)
    return read


def affected(sources: Iterable[str], read: dict[Path, set[Path]], changes: Changes) -> list[str]:
    """A source that the build has not compiled may include any header."""
    changed = {ROOT / path for path in changes.paths}
    checks_changed, any_header = changes.matching(".clang-tidy"), changes.matching("*.h")
    return [
        source
        for source in sources
        if checks_changed
        or source in changes.paths
        or (read[ROOT / source] & changed if ROOT / source in read else any_header)
    ]


def prepare_desktop(shell: Shell) -> Path:
    """The desktop sample is a project of its own, which needs an installed package."""
    folder = BUILD / "desktop"
    shell.run_quietly("cmake", "--install", BUILD, "--prefix", folder / "prefix")
    options = [f"-DCMAKE_PREFIX_PATH={folder / 'prefix'}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    shell.run_quietly("cmake", "-S", "tests/packages/desktop", "-B", folder, *options)
    return folder


def tidy(shell: Shell, changes: Changes) -> None:
    read = read_dependencies(shell.run_quietly("ninja", "-C", BUILD, "-t", "deps"), BUILD)
    apart, desktop = project_files(ROOT, *APART), project_files(ROOT, DESKTOP)
    # The emulators compile most families of kernels as C++, which clang-tidy can then read.
    compiled = {
        entry["file"] for entry in json.loads((BUILD / "compile_commands.json").read_text())
    }
    families = [
        name for name in project_files(ROOT, "*.cu", "*.hip") if str(ROOT / name) in compiled
    ]
    built = sorted({*project_files(ROOT, "*.c", "*.cpp"), *families} - {*apart, *desktop})

    runs: list[list[object]] = [[name, "-p", BUILD] for name in affected(built, read, changes)]
    runs += [[name, "--", "-Iinclude"] for name in affected(apart, read, changes)]
    if changes.matching("*/desktop/*", "include/*", ".clang-tidy"):
        folder = prepare_desktop(shell)
        runs += [[name, "-p", folder] for name in desktop]

    def passes(arguments: list[object]) -> bool:
        try:
            shell.run_quietly(os.environ["CLANG_TIDY"], "--quiet", *arguments)
        except StepFailed:
            return False
        return True

    shell.say(f"clang-tidy reads {len(runs)} of {len(built) + len(apart) + len(desktop)} sources")
    with ThreadPoolExecutor(CORES) as pool:
        if failures := list(pool.map(passes, runs)).count(False):
            raise StepFailed(f"clang-tidy has findings in {failures} sources")
