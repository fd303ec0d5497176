"""The tool that prints the matrix of speeds: its limits, its holes, and one small run."""

import subprocess
import sys

import pytest
import speed_matrix
import synth_gguf
from parts import part
from speed_limits import Device, Limit, ModelCosts
from speed_matrix import Cell, Result

H100 = Device(3096, 989)


def costs(preset):
    return ModelCosts(synth_gguf.build(synth_gguf.preset(preset, ["vocab=512"]), "BF16"))


def test_the_limits_of_a_dense_model_are_those_worked_out_by_hand():
    layers, head = 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14336), 4096 * 512
    llama = costs("llama-8b")
    decode = llama.limit(H100, "f16", 4, 1, 8000)
    read = 2 * (layers + head) + 4 * 8001 * 32 * 2 * 1024 * 2
    assert decode == Limit(pytest.approx(4 * 3096e9 / read, rel=1e-3), "memory")
    prefill = llama.limit(H100, "f16", 1, 2000, 0)
    products = 2000 * (layers + 32 * 2 * 4096 * 1000.5) + head
    assert prefill == Limit(pytest.approx(2000 * 989e12 / 2 / products, rel=1e-3), "arithmetic")


@pytest.mark.parametrize("preset", ["qwen3.6-35b-a3b", "laguna-xs", "kimi-k3-slice"])
def test_more_chats_read_more_experts(preset):
    one, many = (costs(preset).limit(H100, "f16", n, 1, 0).tokens_per_second for n in (1, 16))
    assert one < many < 8 * one


def test_a_hole_is_a_cell_far_below_its_neighbours():
    rates = {"Q4_0": [80, 70, 60], "Q8_0": [80, 30, 60], "Q2_K": [80, 60, 50]}
    matrix = {
        Cell("model", weights, "cpu", "f16", "chats", size, 0): Result(rate, Limit(100, "m"), None)
        for weights, row in rates.items()
        for size, rate in zip((1, 5, 16), row, strict=True)
    }
    assert [(cell.weights, cell.size, axis) for _, cell, axis in speed_matrix.holes(matrix)] == [
        ("Q8_0", 5, "size")
    ]


@part("slow")
def test_a_run_prints_every_cell_and_leaves_no_model(program, tmp_path):
    command = [sys.executable, speed_matrix.__file__, program, tmp_path, "--against", program]
    command += ["--bandwidth=20", "--tflops=1", "--presets=tiny-llama", "--types=mix,IQ2_S"]
    command += ["--chats=1,3", "--prompt=20", "--depth=0,9", "--generate=4", "--backends"]
    output = subprocess.check_output([*command, "cpu"], text=True)
    assert output.count("x of ") == 2 * 3 * 2 and "furthest from their limits" in output
    failed = subprocess.run([*command, "cpu,none"], capture_output=True, text=True)
    assert failed.returncode == 1 and "status 2 for tiny-llama IQ2_S on none" in failed.stderr
    assert not list(tmp_path.iterdir())
