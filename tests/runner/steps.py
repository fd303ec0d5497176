"""What each step of a tier runs."""

import json
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from . import builds, quick, skips
from .changes import Changes, project_files
from .jobs import JOBS, MARKED_JOBS, files_with_tests_of
from .shell import BUILD, ROOT, Shell, StepFailed
from .tidy import tidy


@dataclass(frozen=True)
class Request:
    is_quick: bool
    changes: Changes
    selftest_pattern: str = ""

    def files(self, *patterns: str) -> list[str]:
        """The files for a linter: in the quick tier, only those that have changed."""
        files = project_files(ROOT, *patterns)
        return [name for name in files if name in self.changes.paths] if self.is_quick else files


def check_format(shell: Shell, request: Request) -> None:
    if files := request.files("*.c", "*.h", "*.hpp", "*.cpp", "*.cu", "*.cuh", "*.hip"):
        shell.run("clang-format", "--dry-run", "--Werror", *files)
        shell.run("python", "tests/tools/check_includes.py")


def check_python(shell: Shell, request: Request) -> None:
    if request.files("*.py", "pyproject.toml"):
        shell.run("ruff", "check")
        shell.run("ruff", "format", "--check")
        shell.run("mypy")


def check_shell(shell: Shell, request: Request) -> None:
    if files := request.files("scripts/*", ".ci/run"):
        shell.run("shellcheck", "--external-sources", *files)


def build(shell: Shell, request: Request) -> None:
    builds.build(shell, quick.images_for(request.changes) if request.is_quick else builds.CI_IMAGES)


def run_unit(shell: Shell, request: Request) -> None:
    labels = [*MARKED_JOBS, *(["slow"] if request.is_quick else [])]
    shell.ctest(BUILD, "--label-exclude", f"^({'|'.join(labels)})$")


def run_e2e(shell: Shell, request: Request) -> None:
    shell.pytest("tests/e2e", "--part=quick", *([] if request.is_quick else ["--part=slow"]))


def run_selftests(shell: Shell, request: Request) -> None:
    """For the quick tier. In the others, `unit` and `e2e` have every backend's self-test."""
    if chosen := list(map(quick.node_of, quick.selftests_for(request.changes))):
        pattern = f"--selftest-only={request.selftest_pattern}"
        shell.pytest(*chosen, pattern, workers=min(len(chosen), 2))
    elif request.selftest_pattern:
        raise StepFailed("no backend has changed, so --only has no self-test to narrow")
    else:
        shell.say("no backend has changed")


def run_binding(shell: Shell, _: Request) -> None:
    shell.pytest("bindings/python/tests", workers=1)


def run_go(shell: Shell, _: Request) -> None:
    if unformatted := shell.run_quietly("gofmt", "-l", *project_files(ROOT, "*.go")):
        raise StepFailed(f"gofmt would change {unformatted}")
    # Go's caches see neither the header nor the library, hence this checksum and -count=1.
    inputs = [ROOT / "include/sparkinfer.h", BUILD / "pkgconfig/sparkinfer.pc"]
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in inputs))
    go = [
        "env",
        f"PKG_CONFIG_PATH={BUILD / 'pkgconfig'}",
        f"CGO_CPPFLAGS=-DINPUTS={checksum}",
        "go",
    ]
    for module in project_files(ROOT, "bindings/*go.mod", "samples/*go.mod"):
        folder = ["-C", os.path.dirname(module)]
        shell.run(*go, *folder, "vet", "./...")
        events = shell.run_quietly(*go, *folder, "test", "-json", "-race", "-count=1", "./...")
        report = skips.read_go_events(events.splitlines())
        shell.accept(report)
        shell.say(f"go: {report.tests} passed, 0 failed")


def run_install(shell: Shell, _: Request) -> None:
    shell.pytest("tests/packages", "--part=quick", "--part=slow", workers=1)


def run_tidy(shell: Shell, request: Request) -> None:
    tidy(shell, request.changes)


def has_label(shell: Shell, label: str) -> bool:
    options = ["--test-dir", BUILD, "--show-only=json-v1", "--label-regex", f"^{label}$"]
    return bool(json.loads(shell.run_quietly("ctest", *options))["tests"])


def run_marked_tests(shell: Shell, job: str) -> None:
    builds.build(shell, builds.EVERY_IMAGE if JOBS[job].needs_every_image else builds.CI_IMAGES)
    if has_label(shell, job):
        shell.ctest(BUILD, "--label-regex", f"^{job}$")
    suites = sorted({Path(name).parent for name in files_with_tests_of(ROOT, job)})
    alone = "tests/e2e/test_gpu_host.py"  # it reads the card's free memory
    for suite in suites:
        shell.pytest(suite, f"--part={job}", "--ignore", alone)
    if job == "gpu":
        shell.pytest(alone, workers=1)
    if shell.tests_run == 0:
        raise StepFailed("the job has no tests")


def run_sanitize(shell: Shell, _: Request) -> None:
    folder = builds.build_sanitized(shell, "sanitize", ["all"])
    # This build has no GPU module, and no emulator.
    excluded = [
        "--label-exclude",
        f"^({'|'.join(MARKED_JOBS)})$",
        "--exclude-regex",
        "^(emulated_|hip)",
    ]
    shell.ctest(folder, *excluded)
    shell.pytest("tests/e2e/test_fuzz.py", build=folder)


def run_threads(shell: Shell, _: Request) -> None:
    programs = ["platform", "runtime", "chat", "api", "split"]
    folder = builds.build_sanitized(shell, "threads", [f"test_{name}" for name in programs])
    shell.ctest(folder, "--tests-regex", f"^({'|'.join(programs)})$")


Step = Callable[[Shell, Request], None]


def marked_tests(job: str) -> Step:
    return lambda shell, _: run_marked_tests(shell, job)


STEPS: dict[str, Step] = {
    "format": check_format,
    "python": check_python,
    "shell": check_shell,
    "build": build,
    "selftest": run_selftests,
    "unit": run_unit,
    "e2e": run_e2e,
    "binding": run_binding,
    "go": run_go,
    "install": run_install,
    "tidy": run_tidy,
    **{job: marked_tests(job) for job in MARKED_JOBS},
    "sanitize": run_sanitize,
    "threads": run_threads,
}
