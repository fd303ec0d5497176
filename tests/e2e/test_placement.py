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
from pathlib import Path

import check_golden
import numpy as np
import pytest
import synth_gguf
from backend_checks import SMALL_PRESETS, check_offload, check_overlap, check_streaming, sized
from conftest import MODELS, ROOT, TOOLS
from parts import part

pytestmark = part("slow")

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
def golden_model():
    return functools.cache(lambda case: check_golden.model_of(CASES[case], MODELS))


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


@pytest.fixture(scope="session")
def budget_for(plan):
    """The least budget at which a model keeps `share` of what it would spare the GPU by offload."""

    def find(model, share, *flags):
        most = plan(model, *flags, "--memory", 1, "--offload", "none")["needed_bytes"]
        least = plan(model, *flags, "--memory", 1)["needed_bytes"]
        return int(least + share * (most - least))

    return find


# Plans


def test_a_plan_needs_only_the_header_and_follows_the_budget(plan, hollow_model, gpu):
    model = hollow_model("qwen3.6-35b-a3b")
    assert model.stat().st_blocks * 512 < model.stat().st_size / 100
    plans = [plan(model, *gpu, "--memory", f"{size}G") for size in (6, 4, 3)]
    for size, found in zip((6, 4, 3), plans, strict=True):
        assert found["device_bytes"] <= size * GIB
        assert found["device_bytes"] + found["host_bytes"] > model.stat().st_size
    counts = [found["cpu_expert_layers"] for found in plans]
    assert 0 < counts[0] < counts[1] <= 40


def plan_and_peak(model, **options):
    options |= {"backend": "cpu", "context_length": 2048, "threads": 2}
    command = [sys.executable, TOOLS / "measure_plan.py", model, json.dumps(options)]
    env = os.environ | {"PYTHONPATH": str(ROOT / "bindings" / "python")}
    report = subprocess.check_output([*command, "--tokens", "1"], env=env, text=True)
    return map(int, re.findall(r"\d+", report))


@pytest.mark.parametrize("file_access", ["map", "copy"])
@pytest.mark.parametrize("quantize", ["none", "q8_0"])
@part("ranks")
def test_a_plan_is_a_little_over_the_resident_memory(real_model, quantize, file_access):
    planned, peak = plan_and_peak(real_model, quantize=quantize, file_access=file_access)
    # A kernel that maps files in smaller runs of pages has a lower peak.
    assert peak <= planned <= 1.1 * peak


@part("ranks")
def test_a_plan_covers_the_shares_that_ranks_cut_from_a_weight(hollow_model):
    model = hollow_model("qwen3-30b-a3b", "layers=1", "vocab=2048", "expert_ff=1024")
    # The peak depends on whether the ranks' copies overlap in time.
    planned, peak = plan_and_peak(model, devices=[0, 0], split="tensor")
    assert peak <= planned


def test_a_plan_covers_staging_a_drafter(plan, golden_model, gpu):
    sizes = [
        plan(golden_model("type-Q8_0"), *gpu, "--draft", golden_model(drafter))["host_bytes"]
        for drafter in ["type-Q8_0", "type-F16"]
    ]
    assert sizes[0] < sizes[1]


def test_a_load_onto_a_gpu_takes_no_more_of_the_host_than_a_mapped_one(plan, hollow_model, gpu):
    model = hollow_model("qwen3.5-0.8b")
    copied, mapped = (plan(model, *gpu, "--file-access", each) for each in ("copy", "map"))
    assert copied == mapped


def test_a_model_that_fits_only_when_mapped(sparkinfer, plan, hollow_model):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # Each layer has over 0.3 GiB of experts.
    model = hollow_model("qwen3-30b-a3b", f"layers={4 * memory // GIB}")
    flags = (*CPU, "--context", 16)
    assert not plan(model, *flags)["fits"]
    assert plan(model, *flags, "--file-access", "map")["fits"]
    advice = "it would fit with its files mapped"
    assert advice in sparkinfer("info", model, *flags, status=1).stderr
    assert advice not in sparkinfer("info", model, *flags, "--memory", "1G", status=1).stderr


def test_a_plan_is_what_loading_takes(plan, info, golden_model, gpu):
    model = golden_model("qwen35moe")
    for flags in [gpu, CPU, (*gpu, *devices(2))]:
        loaded = info(model, *flags)
        sizes = [loaded[f"{part}_bytes"] for part in ("weight", "scratch", "sequence")]
        assert plan(model, *flags)["device_bytes"] == sum(sizes)
        assert plan(model, *flags, "--chats", 3)["device_bytes"] == sum(sizes) + 2 * sizes[2]


def test_a_refusal_names_the_bytes_and_a_context_that_fits(sparkinfer, plan, golden_model, gpu):
    model = golden_model("llama")
    budget = plan(model, *gpu, "--context", 16)["device_bytes"] + (1 << 20)
    flags = (*gpu, "--offload", "none", "--memory", budget)
    found = plan(model, *flags, "--context", 4096)
    fitting = found["fitting_context_length"]
    assert not found["fits"] and found["needed_bytes"] > found["available_bytes"] == budget
    refusal = sparkinfer("info", model, *flags, "--context", 4096, status=1).stderr
    for fact in [found["needed_bytes"], budget, f"a context of {fitting} tokens would fit"]:
        assert str(fact) in refusal
    sparkinfer("info", model, *flags, "--context", fitting)
    sparkinfer("info", model, *flags, "--context", fitting + 1, status=1)


# Offload


@pytest.mark.parametrize("case", ["llama", "qwen35moe", "laguna", "kimi-k3"])
@part("cuda")
def test_goldens_with_offload(golden_logits, golden_model, budget_for, plan, info, gpu, case):
    model, flags = golden_model(case), (*gpu, "--context", 16)
    on_cpu = []
    for share in [0, 0.55, 0.85]:
        tight = (*flags, "--memory", budget_for(model, share, *flags))
        found = plan(model, *tight)
        on_cpu.append((found["cpu_layers"], found["cpu_expert_layers"]))
        assert info(model, *tight)["placement"][-1]["backend"] == "cpu"
        golden_logits(case, 7, *tight, count=16)
    assert on_cpu[0] > on_cpu[1] > on_cpu[2] > (0, 0)


def test_the_gpu_works_while_the_cpu_has_the_experts(sparkinfer, synth, gpu):
    check_overlap(sparkinfer, synth, *gpu)


@part("cuda")
@pytest.mark.parametrize("family", SMALL_PRESETS)
def test_the_experts_of_any_family_move_to_the_cpu(sparkinfer, synth, gpu, tmp_path, family):
    model = synth(*SMALL_PRESETS[family], "--set", "experts=32")
    check_offload(sparkinfer, model, tmp_path, *gpu, env=None)


@part("cuda")
@pytest.mark.parametrize(
    "preset",
    [
        ["tiny-qwen3moe"],
        ["gpt-oss-20b", *sized(expert_ff=256)],  # its experts have biases
        ["nemotron3-nano", *sized(expert_ff=512, v_heads=8, layers=4, pattern="'*EEE'")],
    ],
)
def test_long_prompts_stream_the_experts_to_the_gpu(sparkinfer, synth, gpu, tmp_path, preset):
    check_streaming(sparkinfer, synth, tmp_path, *gpu, preset=preset)


# Several devices


@pytest.mark.parametrize("case", ["llama", "qwen35moe", "laguna", "kimi-k3"])
def test_layers_across_devices_change_no_bit(golden_logits, case):
    for batch in [7, 1024]:
        whole = golden_logits(case, batch, *CPU)
        np.testing.assert_array_equal(golden_logits(case, batch, *CPU, *devices(2)), whole)


@pytest.mark.parametrize(
    "case, ranks",
    [(f"split-{name}", ranks) for name in ["llama", "qwen35moe", "kimi-k3"] for ranks in [2, 4]]
    + [("split-kimi-k3", 8)],
)
@part("ranks")
def test_goldens_with_ranks_as_threads(golden_logits, gpu, case, ranks):
    alone, together = (golden_logits(case, batch, *CPU, *tensor_ranks(ranks)) for batch in [1, 7])
    np.testing.assert_array_equal(alone, together)
    golden_logits(case, 1024, *CPU, *tensor_ranks(ranks))
    if ranks == 2:
        golden_logits(case, 17, *gpu, *tensor_ranks(ranks), count=20)


@pytest.mark.parametrize("name", ["qwen3", "qwen3moe", "qwen35", "laguna"])
def test_the_other_architectures_have_ranks(golden_logits, name):
    golden_logits(f"{name}-f32", 17, *CPU, *tensor_ranks(2))


def test_a_rank_holds_only_its_share(info, golden_model):
    model = golden_model("split-llama")
    parts = info(model, *CPU, *tensor_ranks(4))["placement"]
    assert [part["holds"] for part in parts] == [f"rank {rank} of 4" for rank in range(4)]
    assert all(part["weight_bytes"] < 0.4 * info(model, *CPU)["weight_bytes"] for part in parts)


def test_ranks_that_do_not_divide_are_refused_with_counts_that_do(sparkinfer, golden_model):
    model = golden_model("split-llama")
    refusal = sparkinfer("info", model, *CPU, *tensor_ranks(3), status=1).stderr
    assert "3 ranks do not divide the model's 8 attention heads" in refusal
    counts = [int(count) for count in refusal.rpartition("would are: ")[2].split(",")]
    assert {1, 2, 4} <= set(counts)
    for count in counts:
        sparkinfer("info", model, *CPU, *tensor_ranks(count))


# Processes


@pytest.mark.parametrize(
    "case, ranks", [("split-llama", 2), ("split-qwen35moe", 4), ("split-kimi-k3", 8)]
)
@part("ranks")
def test_goldens_with_ranks_as_processes(golden_logits, case, ranks):
    mpi, launcher = (*CPU, "--split", "mpi"), [*MPIRUN, "-n", ranks]
    threads = golden_logits(case, 7, *CPU, *tensor_ranks(ranks))
    np.testing.assert_array_equal(golden_logits(case, 7, *mpi, launcher=launcher), threads)
    golden_logits(case, 1024, *mpi, launcher=launcher)


def test_processes_with_different_configs_are_refused(program, golden_model):
    rank = ["-n", 1, program, "info", golden_model("split-llama"), *CPU, "--split", "mpi"]
    command = words(*MPIRUN, *rank, ":", *rank, "--kv", "q8")
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode != 0 and "rank 1 has another model, config" in result.stderr


def process_of_rank(launcher, rank):
    children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
    mark = f"OMPI_COMM_WORLD_RANK={rank}".encode()
    [found] = [p for p in children if mark in Path(f"/proc/{p}/environ").read_bytes().split(b"\0")]
    return int(found)


@pytest.mark.parametrize(
    "fate, message",
    [(signal.SIGKILL, "rank 1 .* exited on signal 9"), (signal.SIGSTOP, "has waited 3000 ms")],
)
@part("ranks")
def test_a_rank_that_dies_or_stalls_ends_the_job(program, golden_model, fate, message):
    run = [program, "run", golden_model("split-llama"), "--raw", "--prompt", "a", *CPU]
    run += [
        "--split",
        "mpi",
        "--rank-timeout",
        3000,
        "--context",
        1 << 16,
        "--logit-bias",
        "97=100",
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words(*MPIRUN, "-n", 2, *run), **pipes) as job:
        try:
            assert job.stdout.read(1), job.stderr.read()
            os.kill(process_of_rank(job, 1), fate)
            errors = job.communicate(timeout=TIMEOUT)[1].decode()
        finally:
            job.terminate()
    assert job.returncode != 0 and re.search(message, errors), errors
