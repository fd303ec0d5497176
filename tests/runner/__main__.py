"""Runs a tier of the checks, or single steps, and prints each step's time.

    scripts/test quick       the inner loop: what is fast, and the self-test of an edited backend
    scripts/test             what CI runs, with the jobs that the changed paths call for
    scripts/test full        everything
    scripts/test STEP...     only those steps or jobs; a job builds first, and a step does not
    scripts/test quick STEP  the step as the quick tier has it
    scripts/test full tidy   clang-tidy on every source

SPARKINFER_BUILD names the build folder (default: build-test).
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from . import changes, quick
from .jobs import JOBS, touched_jobs
from .shell import BUILD, ROOT, Shell, StepFailed
from .steps import STEPS, Request

# The steps of a stage run side by side, since all but its first keep only one core busy.
Stages = list[list[str]]
BUILDING = ["build", "format", "python", "shell"]
CI_STAGES = [BUILDING, ["unit"], ["e2e"], ["install", "go", "binding"], ["tidy"]]


def quick_stages(changed: changes.Changes) -> Stages:
    """No other quick test can notice a change to the GPU kernels alone."""
    if quick.has_only_kernels(changed):
        return [BUILDING, ["selftest"]]
    return [BUILDING, ["unit", "selftest"], ["e2e"]]


def run_step(name: str, request: Request, output: IO[str]) -> tuple[bool, float]:
    shell, start, passed = Shell(output), time.monotonic(), True
    shell.say(f"== {name}")
    try:
        STEPS[name](shell, request)
    except StepFailed as failure:
        shell.say(f"FAILED: {failure}")
        passed = False
    seconds = time.monotonic() - start
    shell.say(f"== {name} took {seconds:.0f} s")
    return passed, seconds


def run_step_aside(name: str, request: Request) -> tuple[tuple[bool, float], str]:
    with tempfile.TemporaryFile("a+", errors="replace") as output:
        result = run_step(name, request, output)
        output.seek(0)
        return result, output.read()


def run_stages(stages: Stages, request: Request) -> list[str]:
    """Prints a line of their times, and gives the steps that failed."""
    start, results = time.monotonic(), {}
    for first, *others in stages:
        with ThreadPoolExecutor() as pool:
            aside = {name: pool.submit(run_step_aside, name, request) for name in others}
            results[first] = run_step(first, request, sys.stdout)
            for name, future in aside.items():
                results[name], printed = future.result()
                print(printed, end="", flush=True)
        if first == "build" and not results[first][0]:
            break
    times = ", ".join(f"{name} {seconds:.0f} s" for name, (_, seconds) in results.items())
    print(f"== {time.monotonic() - start:.0f} s in all: {times}", flush=True)
    return [name for name, (passed, _) in results.items() if not passed]


def set_environment() -> None:
    # The packages' tests build the library again in other folders, and with another home.
    cache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    os.environ.update(CCACHE_DIR=cache, CCACHE_BASEDIR=str(ROOT), CCACHE_DEPEND="1")
    os.environ["SPARKINFER_BUILD"] = str(BUILD)
    public = ROOT.parent / "shared" / "public"
    if public.is_dir():
        os.environ.setdefault("SPARKINFER_PUBLIC_FILES", str(public))


def parse_arguments() -> tuple[str, argparse.Namespace]:
    steps = " ".join(name for name in STEPS if name not in JOBS)
    jobs = "".join(f"\n  {name:10}{job.summary}" for name, job in JOBS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/test",
        description=__doc__,
        epilog=f"steps:\n  {steps}\n\njobs:{jobs}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="[quick | full] STEP")
    parser.add_argument(
        "--since",
        metavar="COMMIT",
        default=os.environ.get("SPARKINFER_SINCE"),
        help="what counts as changed is all since this commit (default: $SPARKINFER_SINCE)",
    )
    parser.add_argument(
        "--only", metavar="PATTERN", default="", help="the checks that the step selftest runs"
    )
    args = parser.parse_intermixed_args()
    tier = args.steps.pop(0) if args.steps[:1] in (["quick"], ["full"]) else "ci"
    if unknown := [name for name in args.steps if name not in STEPS]:
        parser.error(f"there is no step {unknown[0]}: see --help")
    if args.since and not changes.try_git(
        ROOT, "rev-parse", "--verify", f"{args.since}^{{commit}}"
    ):
        parser.error(f"there is no commit {args.since}")
    return tier, args


def find_changes(tier: str, since: str | None) -> changes.Changes:
    if tier == "full":
        return changes.everything(ROOT)
    if since:
        return changes.changes_since(ROOT, since)
    return changes.latest_changes(ROOT) if tier == "quick" else changes.unchecked_changes(ROOT)


def run_tier(request: Request) -> list[str]:
    jobs = touched_jobs(ROOT, request.changes)
    for name, path in jobs.items():
        print(f"the job {name} will follow, for {path}", flush=True)
    failed = run_stages(CI_STAGES, request)
    if jobs and "build" not in failed:
        failed += run_stages([[name] for name in jobs], request)
    return failed


def main() -> int:
    tier, args = parse_arguments()
    set_environment()
    changed, commit = find_changes(tier, args.since), changes.clean_commit(ROOT)
    print(f"{len(changed.paths)} paths have changed since {changed.since}", flush=True)
    request = Request(tier == "quick", changed, args.only)
    if args.steps:
        failed = run_stages([[name] for name in args.steps], request)
    elif request.is_quick:
        failed = run_stages(quick_stages(changed), request)
    else:
        failed = run_tier(request)
        # A run from a chosen commit may have left out jobs that earlier commits called for.
        if not failed and not args.since and commit and commit == changes.clean_commit(ROOT):
            changes.record_pass(commit)
    print(f"failed: {' '.join(failed)}" if failed else "every step passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
