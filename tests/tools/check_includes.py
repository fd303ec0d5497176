#!/usr/bin/env python3
"""Checks that includes point one way, from each layer of the library to those before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# The folders of src/base, of src and of backends. Those of one line know nothing of each other.
BASE = [["platform"], ["common"], ["blocks"]]
LAYERS = [
    *BASE,
    ["formats", "exec", "cpu", "gpu"],
    ["text", "models", "split", "cuda", "hip", "vulkan"],
    ["plan"],
    ["conformance"],
    ["runtime"],
    ["chat"],
    ["api"],
]
BACKENDS = {"cpu", "gpu", "cuda", "hip", "vulkan"}
# A backend sees plans, and never a model's architecture, its text or the executor.
ALLOWED = {"backends": BACKENDS.union(*BASE), "samples": set()}
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h", ".hip"}


def faults_of(path: Path, text: str) -> Iterator[str]:
    """`path` is relative to the project."""
    parts = [part for part in path.parts if part != "base"]
    top, own = parts[:2]
    allowed = ALLOWED.get(top, RANKS.keys() - BACKENDS)
    if top != "samples" and len(parts) > 2 and own not in RANKS:
        yield f"{path}: its folder has no place among the layers"
        return
    for folder in re.findall(r'(?m)^#include "(\w+)/', text):
        if folder not in RANKS or folder == own:
            continue
        if folder not in allowed or RANKS[folder] >= RANKS.get(own, 0):
            yield f"{path} must not include from {folder}"


def main() -> int:
    faults = [
        fault
        for top in ["src", "backends", "samples"]
        for path in sorted((ROOT / top).rglob("*"))
        if path.suffix in SUFFIXES
        for fault in faults_of(path.relative_to(ROOT), path.read_text())
    ]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
