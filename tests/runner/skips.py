"""Reads the skipped tests from the test programs' reports, and accepts only the listed reasons."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

# A skip's reason must start with one of these. Installing something would cure none of them.
ALLOWED = (
    "there is no CUDA device",
    "there is no AMD card",
    "there is no Vulkan GPU",
    "there are no public files",  # publishers' files stay outside the project
    "this CPU lacks AVX-512",  # the job `cpu` emulates it
    "this CPU lacks AVX-VNNI",
    "this CPU is not x86-64",  # the ABI's baselines are for that one
    "this machine has ROCm",  # which hides the absence of a runtime
)


@dataclass(frozen=True)
class Skip:
    test: str
    reason: str


@dataclass(frozen=True)
class Report:
    tests: int
    skips: list[Skip]


def _skips_of(case: ElementTree.Element) -> Iterator[Skip]:
    skipped = case.find("skipped")
    if skipped is None and case.get("status") != "disabled":
        return
    # CTest's own message gives only the exit status, and the program has printed the reasons.
    printed = re.findall(r"(?m)^skipped: (.*)", case.findtext("system-out", ""))
    message = "it is disabled" if skipped is None else skipped.get("message", "")
    for reason in printed or [message]:
        yield Skip(case.get("name", ""), reason)


def read_junit(path: Path) -> Report:
    """As CTest and pytest write it."""
    cases = list(ElementTree.parse(path).iter("testcase"))
    return Report(len(cases), [skip for case in cases for skip in _skips_of(case)])


def read_go_events(lines: Iterable[str]) -> Report:
    """As `go test -json` prints them. No Go test has a reason to skip."""
    events = [event for line in lines if "Test" in (event := json.loads(line))]
    skips = [Skip(event["Test"], "it skipped") for event in events if event["Action"] == "skip"]
    return Report(sum(event["Action"] == "run" for event in events), skips)


def judge(skips: Iterable[Skip]) -> tuple[Counter[str], list[Skip]]:
    """Gives the count for each allowed reason, and the skips that have none."""
    allowed: Counter[str] = Counter()
    refused = []
    for skip in skips:
        if reason := next((each for each in ALLOWED if skip.reason.startswith(each)), None):
            allowed[reason] += 1
        else:
            refused.append(skip)
    return allowed, refused
