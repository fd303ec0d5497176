"""Replays the fuzzers' seeds, and the inputs in tests/fuzz/regressions that once broke a rule."""

import subprocess

import pytest
from conftest import ROOT
from fuzz.make_seeds import SEEDS, write_seeds


@pytest.fixture(scope="session")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    write_seeds(folder)
    return folder


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_go_all_the_way_and_no_finding_returns(build_dir, seeds, target):
    own = sorted((seeds / target).iterdir())
    findings = sorted(ROOT.glob(f"tests/fuzz/regressions/{target}-*"))
    command = [build_dir / "bin" / "fuzz", f"--target={target}", f"--model={seeds}/model.gguf"]
    result = subprocess.run(
        [*command, *own, *findings], capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines()[: len(own)] == [f"took {path}" for path in own]
