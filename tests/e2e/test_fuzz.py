"""Replays the fuzzers' seeds, whole and damaged. The job `sanitize` adds ASan and UBSan."""

import random
import subprocess

import pytest
from fuzz.make_seeds import SEEDS, write_seeds

DAMAGED_COPIES = 40


@pytest.fixture(scope="session")
def seeds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    write_seeds(folder)
    return folder


@pytest.fixture
def replay(build_dir, seeds):
    """Gives a line for each input. The program ends with an error if one breaks a rule."""

    def run(target, inputs):
        command = [build_dir / "bin" / "fuzz", f"--target={target}", f"--model={seeds}/model.gguf"]
        result = subprocess.run([*command, *inputs], capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout[-300:] + result.stderr
        return result.stdout.splitlines()

    return run


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_go_all_the_way(replay, seeds, target):
    own = sorted((seeds / target).iterdir())
    assert own and replay(target, own) == [f"took {path}" for path in own]


@pytest.mark.parametrize("target", SEEDS)
def test_damaged_seeds_break_no_rule(replay, seeds, tmp_path, target):
    generator, own = random.Random(target), sorted((seeds / target).iterdir())
    inputs = [tmp_path / str(number) for number in range(DAMAGED_COPIES)]
    for number, path in enumerate(inputs):
        data = bytearray(own[number % len(own)].read_bytes())
        place = generator.randrange(len(data))
        if number % 4 == 0:
            del data[place:]
        else:
            data[place] ^= 1 << generator.randrange(8)
        path.write_bytes(data)
    assert [line.split()[1] for line in replay(target, inputs)] == list(map(str, inputs))
