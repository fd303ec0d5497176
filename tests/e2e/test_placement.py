"""Memory plans, offload and split models, on random weights.

The GPU is the emulator, and ranks are threads or processes of this machine.
"""

import functools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import check_golden
import numpy as np
import pytest
import synth_gguf
from conftest import ROOT

GOLDEN = ROOT / "tests" / "golden"
CASES = json.loads((GOLDEN / "cases.json").read_text())
CPU = ("--backend", "cpu", "--threads", 1)
GIB = 1 << 30
TIMEOUT = 120
# Shared memory and loopback only, as any user, with more ranks than cores.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
MPIRUN += ["--mca", "oob_tcp_if_include", "lo"]


def devices(count):
    return ("--device", ",".join("0" * count))


def tensor_ranks(count):
    return (*devices(count), "--split", "tensor")


def words(*args):
    return [str(word) for word in args]


@pytest.fixture(scope="session")
def gpu(build_dir):
    return ("--backend", "cuda", "--modules", build_dir / "emulator", "--threads", 1)


@pytest.fixture(scope="session")
def golden_model(tmp_path_factory):
    @functools.cache
    def make(case):
        path = tmp_path_factory.mktemp("golden") / f"{case}.gguf"
        check_golden.make_model(CASES[case], path)
        return path

    return make


@pytest.fixture(scope="session")
def hollow_model(tmp_path_factory):
    """A preset at full size, as a sparse file whose weights are holes."""

    @functools.cache
    def make(preset, *overrides):
        path = tmp_path_factory.mktemp("hollow") / f"{preset}.gguf"
        with pytest.MonkeyPatch.context() as patch, path.open("wb") as file:
            patch.setattr(synth_gguf, "write_tensor", lambda f, t, *_: f.seek(t.nbytes, 1))
            synth_gguf.write(synth_gguf.build(synth_gguf.preset(preset, overrides), None), file, 1)
            file.truncate()
        return path

    return make


@pytest.fixture(scope="session")
def info(sparkinfer):
    return lambda model, *flags: json.loads(sparkinfer("info", model, "--json", *flags).stdout)


@pytest.fixture(scope="session")
def plan(info):
    return lambda model, *flags: info(model, "--plan", *flags)


@pytest.fixture
def golden_logits(program, golden_model, tmp_path):
    """Checks a golden case's first `count` tokens, and gives their logits."""

    def run(case, batch, *flags, count=None, launcher=()):
        tokens = CASES[case]["tokens"][:count]
        ids, out = tmp_path / "tokens", tmp_path / "logits"
        ids.write_text(json.dumps(tokens))
        out.unlink(missing_ok=True)
        files = [golden_model(case), "--tokens", ids, "--out", out]
        command = words(*launcher, program, "logits", *files, "--batch", batch, *flags)
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
        assert result.returncode == 0, result.stderr
        logits = np.fromfile(out, np.float32)
        reference = np.load(GOLDEN / f"{case}.npy").astype(np.float32)[: len(tokens)]
        passed, detail = check_golden.judge(CASES[case], reference, logits)
        assert passed, detail
        return logits

    return run
