#!/usr/bin/env python3
"""Compare `sparkinfer logits` with Hugging Face transformers in float32, on real text.

    compare_transformers.py build/bin/sparkinfer FOLDER [--max-kl 1e-3] [-- --backend cuda ...]

Prints the mean KL divergence, in nats, of our next-token distributions from the reference's, and
the share of positions whose likeliest token is the same. Needs torch and transformers, unless
--reference names a file that an earlier run with the same model and text wrote. With --rows, only
so many positions count, spread evenly over the text, and the file keeps their logits in F16.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Tokens = NDArray[np.int64]


def run_transformers(folder: Path, text: str) -> tuple[Tokens, Logits]:
    import torch
    import transformers

    # AutoTokenizer rebuilds some tokenizers from their class, and then departs from tokenizer.json.
    tokens = transformers.PreTrainedTokenizerFast.from_pretrained(folder)(text)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        return np.array(tokens), model(torch.tensor([tokens])).logits[0].numpy()


def read_reference(path: Path) -> tuple[Tokens, Tokens, Logits]:
    """Gives the tokens, the positions that have logits, and those logits."""
    with np.load(path) as arrays:
        return arrays["tokens"], arrays["positions"], arrays["logits"].astype(np.float32)


def reference(
    folder: Path, text: str, saved: Path | None, rows: int | None
) -> tuple[Tokens, Tokens, Logits]:
    if saved and saved.exists():
        return read_reference(saved)
    tokens, logits = run_transformers(folder, text)
    positions = np.linspace(0, len(tokens) - 1, rows or len(tokens)).round().astype(np.int64)
    logits = logits[positions]
    if saved:
        with saved.open("wb") as file:
            np.savez_compressed(
                file,
                tokens=tokens,
                positions=positions,
                logits=logits.astype(np.float16) if rows else logits,
            )
    return tokens, positions, logits


def run_program(program: str, folder: Path, tokens: Tokens, flags: list[str]) -> Logits:
    with tempfile.TemporaryDirectory() as scratch:
        ids, out = Path(scratch, "tokens.txt"), Path(scratch, "logits.f32")
        ids.write_text(" ".join(map(str, tokens)))
        command = [program, "logits", str(folder), "--tokens", str(ids), "--out", str(out)]
        if status := subprocess.run([*command, *flags]).returncode:
            sys.exit(status)
        return np.fromfile(out, np.float32).reshape(len(tokens), -1)


def kl_divergence(expected: Logits, actual: Logits) -> float:
    log_p, log_q = (row.astype(np.float64) - row.max() for row in (expected, actual))
    log_p -= np.log(np.exp(log_p).sum())
    log_q -= np.log(np.exp(log_q).sum())
    return float(np.exp(log_p) @ (log_p - log_q))


def agreement(expected: Logits, actual: Logits) -> tuple[float, float]:
    """Prints and returns the mean KL divergence and the share of equal likeliest tokens."""
    divergence = np.array([kl_divergence(p, q) for p, q in zip(expected, actual, strict=True)])
    same_top = np.mean(expected.argmax(axis=1) == actual.argmax(axis=1))
    print(
        f"{len(actual)} positions: mean KL {divergence.mean():.2e}, "
        f"largest {divergence.max():.2e}, equal top-1 {same_top:.4f}"
    )
    return float(divergence.mean()), float(same_top)


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("folder", type=Path, help="a Hugging Face model folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("compare_text.txt"))
    parser.add_argument("--reference", type=Path, help="read if it exists, and written if not")
    parser.add_argument("--rows", type=int, help="the number of positions to compare")
    parser.add_argument("--max-kl", type=float, default=1e-3, help="fail above this mean")
    args = parser.parse_args(sys.argv[1:split])

    text = args.text.read_text("utf-8")
    tokens, positions, expected = reference(args.folder, text, args.reference, args.rows)
    actual = run_program(args.program, args.folder, tokens, sys.argv[split + 1 :])
    divergence, _ = agreement(expected, actual[positions])
    return 0 if divergence <= args.max_kl else 1


if __name__ == "__main__":
    sys.exit(main())
