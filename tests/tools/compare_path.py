#!/usr/bin/env python3
"""The accuracy gate of a kernel path that rounds more: logits with it on against off.

    compare_path.py build/bin/sparkinfer MODEL prefill_fp8 [--text FILE] [--tokens N] [-- FLAG ...]

Fails if the mean KL divergence is above 0.01 nats, if fewer than 95% of the positions keep their
likeliest token, or if the path changes nothing.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from compare_transformers import agreement, run_program


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("model", type=Path)
    parser.add_argument("path")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("compare_text.txt"))
    parser.add_argument("--tokens", type=int, default=512, help="how many of the text's to take")
    args = parser.parse_args(sys.argv[1:split])

    ids = subprocess.check_output([args.program, "tokenize", args.model, "--file", args.text])
    tokens = np.array(ids.split()[: args.tokens], np.int64)
    if len(tokens) < args.tokens:
        sys.exit(f"{args.text} has only {len(tokens)} tokens")
    flags = ["--batch", str(args.tokens), *sys.argv[split + 1 :]]
    off = run_program(args.program, args.model, tokens, [*flags, "--disable", args.path])
    on = run_program(args.program, args.model, tokens, [*flags, "--enable", args.path])
    if np.array_equal(on, off):
        sys.exit(f"{args.path} changed nothing: `sparkinfer info` says whether it declines")
    divergence, same_top = agreement(off, on)
    return 0 if divergence <= 0.01 and same_top >= 0.95 else 1


if __name__ == "__main__":
    sys.exit(main())
