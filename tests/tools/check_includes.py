#!/usr/bin/env python3
"""Checks that includes point one way, from each layer of the library to those before it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Folders of src and backends. Those of one line know nothing of each other.
LAYERS = [
    ["platform"],
    ["common"],
    ["formats"],
    ["text", "models", "cpu", "gpu", "split"],
    ["plan", "conformance", "cuda", "hip"],
    ["runtime", "vulkan"],
    ["chat"],
    ["api"],
]
# A backend sees plans, and never a model's architecture or text.
HIDDEN_FROM_BACKENDS = {"text", "models", "plan"}
RANKS = {name: rank for rank, names in enumerate(LAYERS) for name in names}
SUFFIXES = {".c", ".cpp", ".cu", ".cuh", ".h", ".hip"}


def faults_of(path: Path, text: str) -> Iterator[str]:
    """`path` is relative to the project."""
    top, own = path.parts[:2]
    if top != "samples" and len(path.parts) > 2 and own not in RANKS:
        yield f"{path}: its folder has no place among the layers"
        return
    for folder in re.findall(r'(?m)^#include "(\w+)/', text):
        if folder not in RANKS or folder == own:
            continue
        hidden = top == "samples" or (top == "backends" and folder in HIDDEN_FROM_BACKENDS)
        if hidden or RANKS[folder] >= RANKS.get(own, 0):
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
