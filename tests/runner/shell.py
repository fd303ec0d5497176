"""Runs the tools of one step, and sends all their output to one place."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import skips

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SPARKINFER_BUILD") or ROOT / "build-test")
CORES = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))


class StepFailed(Exception):
    pass


@dataclass
class Shell:
    output: IO[str]
    tests_run: int = 0

    def say(self, text: str) -> None:
        print(text, file=self.output, flush=True)

    def attempt(self, *command: object, env: Mapping[str, object] | None = None) -> int:
        return subprocess.run(
            list(map(str, command)),
            cwd=ROOT,
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
        ).returncode

    def run(self, *command: object, env: Mapping[str, object] | None = None) -> None:
        if status := self.attempt(*command, env=env):
            raise StepFailed(f"exit {status}: {shlex.join(map(str, command))[:200]}")

    def run_quietly(self, *command: object) -> str:
        """Gives the standard output, which is shown only if the command fails."""
        words = list(map(str, command))
        result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, errors="replace")
        if result.returncode != 0:
            self.say(result.stdout + result.stderr)
            raise StepFailed(f"exit {result.returncode}: {shlex.join(words)[:200]}")
        return result.stdout

    def accept(self, report: skips.Report) -> None:
        self.tests_run += report.tests
        allowed, refused = skips.judge(report.skips)
        for reason, count in allowed.items():
            self.say(f"skipped {count}, because {reason}")
        for skip in refused:
            self.say(f"SKIPPED {skip.test}: {skip.reason}")
        if refused:
            raise StepFailed("a test skipped for a reason that tests/runner/skips.py does not list")

    def ctest(self, build: Path, *options: object) -> None:
        with tempfile.NamedTemporaryFile(suffix=".xml") as report:
            # The reason for a skip is the end of a program's output, which CTest would cut.
            reporting = ["--output-junit", report.name, "--test-output-size-passed", 1 << 20]
            self.run(
                *["ctest", "--test-dir", build, "--parallel", CORES, "--output-on-failure"],
                *["--no-tests=error", "--no-label-summary", *reporting, *options],
            )
            self.accept(skips.read_junit(Path(report.name)))

    def pytest(self, *options: object, workers: int = CORES, build: Path = BUILD) -> None:
        with tempfile.NamedTemporaryFile(suffix=".xml") as report:
            parallel = ["--numprocesses", workers, "--dist", "worksteal"] if workers > 1 else []
            command = ["pytest", "-q", "-rfE", f"--junitxml={report.name}", *parallel, *options]
            self.run(*command, env={"SPARKINFER_BUILD": build})
            self.accept(skips.read_junit(Path(report.name)))
