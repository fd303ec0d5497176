"""Keeps the models of synth_gguf.py in a folder, so that each is written once."""

import fcntl
import hashlib
import json
from pathlib import Path

import numpy as np
import synth_gguf


def synthetic_model(folder: Path, preset: str, *arguments: str) -> Path:
    """Gives the file for these arguments of synth_gguf.py. The caller must not change it."""
    recipe = [Path(synth_gguf.__file__).read_text(), np.__version__, preset, *arguments]
    key = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
    path = folder / key / f"{preset}.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    with (folder / f"{key}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            unfinished = path.with_suffix(".part")
            synth_gguf.main([preset, str(unfinished), *arguments])
            unfinished.rename(path)
    return path
