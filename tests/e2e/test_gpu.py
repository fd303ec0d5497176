"""The CUDA module on random weights: under the emulator, and on a device if there is one.

The emulator is slow, so it takes fewer cases, fewer tokens and smaller models.
"""

import functools
import json
from dataclasses import dataclass

import families
import numpy as np
import pytest
from backend_checks import (
    ARCHITECTURES,
    DEFAULT_PATHS,
    SMALL_HYBRID,
    check_family,
    check_gemma3,
    check_golden_case,
    check_sharp_golden,
    devices_of,
    disabling,
    logit_bits,
    row_errors,
    sized,
    small_preset,
)
from parts import part
from range_checks import SCALINGS, check_cache_overflow, check_scaling
from test_golden import CASES

pytestmark = part("cuda")

WIDE = 1024
# The self-test covers each type and op. These take narrow and wide passes through whole models.
EMULATED_GOLDENS = [("llama", "7"), ("qwen3moe", "1024"), ("split-qwen35moe", "1024")]


@dataclass(frozen=True)
class Target:
    flags: tuple
    emulated: bool

    @property
    def tokens(self):
        """More than one narrow pass takes; on a device, several pages of the cache too."""
        return 18 if self.emulated else 150

    def few_tokens(self, batch):
        """Under the emulator, just enough for a second pass."""
        return min(batch + 2, self.tokens) if self.emulated else self.tokens


@pytest.fixture(scope="session", params=["emulator", "device"])
def target(request, sparkinfer, build_dir):
    if request.param == "emulator":
        modules = build_dir / "emulator"
        return Target(("--backend", "cuda", "--modules", str(modules)), emulated=True)
    cuda = devices_of(sparkinfer, "cuda")
    if not any(device["available"] for device in cuda):
        pytest.skip(f"there is no CUDA device, so only the emulator runs: {cuda[0]['reason']}")
    return Target(("--backend", "cuda"), emulated=False)


@pytest.fixture(scope="session")
def models(target, synth):
    def path(kind):
        if kind == "dense":
            return synth("tiny-llama", *sized(layers=2))
        if kind == "float":
            return synth("tiny-qwen3", "--type", "F32", *sized(layers=1))
        if kind == "exact":
            return synth("tiny-llama", *sized(layers=1, embd=5120, ff=17408))
        return synth("tiny-qwen35moe", *(sized(**SMALL_HYBRID) if target.emulated else []))

    return path


@pytest.fixture(scope="session")
def logits(target, models, sparkinfer, tmp_path_factory):
    """Gives a model's logits as a row of bit patterns for each token."""

    @functools.cache
    def run(kind, batch, *flags, count=target.tokens):
        folder = tmp_path_factory.mktemp("logits")
        return logit_bits(sparkinfer, models(kind), folder, count, batch, *target.flags, *flags)

    return run


@pytest.fixture(scope="session")
def info(target, models, sparkinfer):
    @functools.cache
    def run(kind, *flags):
        return json.loads(sparkinfer("info", models(kind), "--json", *target.flags, *flags).stdout)

    return run


def kernels(description):
    return {stage["kernel"] for stage in description["kernels"]}


@pytest.mark.parametrize("build", [pytest.param("best", marks=part("slow")), "portable"])
def test_selftest(target, selftest, build):
    selftest(*target.flags, "--kernels", build)


@part("slow")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_f32_logits_match_the_reference(program, target, architecture):
    check_sharp_golden(program, architecture, *target.flags)


def test_gemma3_matches_transformers(sparkinfer, target, tmp_path):
    check_gemma3(sparkinfer, tmp_path, *target.flags)


@pytest.mark.parametrize("case", families.DISTINCT)
def test_a_family_matches_transformers(sparkinfer, target, tmp_path, case):
    check_family(sparkinfer, tmp_path, case, *target.flags)


@pytest.mark.parametrize("kind", ["F32", "BF16"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_values_beyond_f16_give_the_right_logits(sparkinfer, target, tmp_path, scaling, kind):
    batches = [1, 40] if target.emulated else [1, 40, 4096]
    check_scaling(sparkinfer, tmp_path, scaling, kind, batches, *target.flags)


def test_values_beyond_the_cache_are_an_error(sparkinfer, target, tmp_path):
    check_cache_overflow(
        sparkinfer, tmp_path, [1, 40] if target.emulated else [1, 40, 4096], *target.flags
    )


@pytest.mark.parametrize(
    "target, golden, batches",
    [("emulator", *run) for run in EMULATED_GOLDENS]
    + [("device", c, "1,7,17,100,1024") for c in CASES],
    indirect=["target"],
)
def test_logits_match_the_reference(program, target, golden, batches):
    check_golden_case(program, golden, batches, *target.flags)


@pytest.mark.parametrize("widths", [(2, 3, 4, 5, 6), (7, 8, 9, 10, 11), (12, 13, 14, 15, 16)])
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_row_is_identical_at_every_narrow_width(logits, kind, widths):
    for width in widths:
        np.testing.assert_array_equal(logits(kind, width), logits(kind, 1), f"width {width}")


@pytest.mark.parametrize("batch", [1, 7, WIDE])
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_default_path_changes_no_bit(target, logits, kind, batch):
    run = functools.partial(logits, kind, batch, count=target.few_tokens(batch))
    # Only a routed model's wide passes have a tile map.
    paths = DEFAULT_PATHS if kind == "hybrid" and batch == WIDE else DEFAULT_PATHS[:2]
    for disabled in [*([path] for path in paths), DEFAULT_PATHS]:
        np.testing.assert_array_equal(run(*disabling(disabled)), run(), str(disabled))


def test_the_exact_shape_gate_up_changes_no_bit(target, logits, info):
    enable = ("--enable", "exact_shape_gateup")
    described = info("exact", *enable)
    assert described["paths"]["exact_shape_gateup"]["state"] == "active"
    assert "row_exact_gate_up" in kernels(described)
    count = 1 if target.emulated else 20
    general = logits("exact", 1, count=count)
    for batch in [1] if target.emulated else [1, 2, 16]:
        np.testing.assert_array_equal(logits("exact", batch, *enable, count=count), general)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_path_that_declines_says_why_and_changes_no_bit(target, logits, info, kind):
    paths = ["exact_shape_gateup", "moe_prepared_a8w4"]
    flags = [word for path in paths for word in ("--enable", path)]
    described = info(kind, *flags)
    for path in paths:
        assert info(kind)["paths"][path]["state"] == "off"
        assert described["paths"][path]["state"] == "declined"
        assert described["paths"][path]["reason"]
    assert "row_exact_gate_up" not in kernels(described)
    run = functools.partial(logits, kind, 1, count=target.few_tokens(1))
    np.testing.assert_array_equal(run(*flags), run())


@pytest.mark.parametrize("bits", ["int8", "fp8"])
def test_an_8_bit_path_says_where_it_runs(info, bits):
    path = f"prefill_{bits}"

    def covered(kind, width):
        described = info(kind, "--enable", path, "--width", width)
        assert described["paths"][path]["state"] == "active"
        return {stage["stage"] for stage in described["kernels"] if stage["kernel"].endswith(bits)}

    assert info("hybrid")["paths"][path]["state"] == "off"
    mixers = {"attention_in", "attention_out"}
    assert covered("dense", 256) == {"gate_up", *([*mixers, "down"] if bits == "int8" else [])}
    assert covered("dense", 255) == set()
    declining = [("float", [], "F32"), ("dense", ["--context", 200], "256")]
    if bits == "int8":
        assert covered("hybrid", 256) == {"delta_in", "delta_out", *mixers}
    else:
        declining.append(("hybrid", [], "covers"))
    for kind, flags, why in declining:
        report = info(kind, "--enable", path, *flags)["paths"][path]
        assert report["state"] == "declined" and why in report["reason"]


# Rounding both operands of a product changes it by about 1% in int8, and by 4% in FP8.
@pytest.mark.parametrize("path, bound", [("prefill_int8", 0.04), ("prefill_fp8", 0.12)])
def test_an_8_bit_path_rounds_a_little(logits, path, bound):
    plain = logits("dense", WIDE, count=300).view(np.float32)
    rounded = logits("dense", WIDE, "--enable", path, count=300)
    error = row_errors(rounded.view(np.float32), plain)
    assert 0 < np.median(error) < bound
    unfused = logits("dense", WIDE, "--enable", path, *disabling(DEFAULT_PATHS), count=300)
    np.testing.assert_array_equal(unfused, rounded)


def test_an_op_that_every_kernel_declines_fails_the_load(target, sparkinfer, synth):
    model = synth("tiny-qwen3moe", *sized(expert_ff=48))
    refusal = sparkinfer("info", model, *target.flags, status=1)
    assert "no GPU kernel takes the op 'expert_up'" in refusal.stderr


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_each_plan_pass_removes_quantise_ops(info, kind, width):
    default = info(kind, "--width", width)
    for path in ["epilogue_q8", "activation_memo"]:
        without = info(kind, "--width", width, "--disable", path)
        assert default["paths"][path]["state"] == "active"
        assert without["paths"][path]["state"] == "off"
        assert without["quantise_ops"] > default["quantise_ops"]


def test_the_tile_map_is_built_where_its_path_says(info):
    on_device = info("hybrid", "--width", 64)
    on_host = info("hybrid", "--width", 64, "--disable", "moe_device_tilemap")
    assert on_device["paths"]["moe_device_tilemap"]["state"] == "active"
    assert on_host["paths"]["moe_device_tilemap"]["state"] == "off"
    assert kernels(on_device) - kernels(on_host) == {"tile_map"}
    assert kernels(on_host) - kernels(on_device) == {"host"}
    dense = info("dense")["paths"]["moe_device_tilemap"]
    assert dense["state"] == "declined" and "experts" in dense["reason"]


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_replies_repeat(target, models, sparkinfer, kind):
    def chat(*sampling):
        limit = ["--max-tokens", 3 if target.emulated else 40]
        command = ["chat", models(kind), *target.flags, *limit, *sampling]
        return sparkinfer(*command, stdin="a\n" if target.emulated else "a\nb\n").stdout

    greedy = ["--temperature", 0]
    seeded = ["--temperature", 2, "--top-k", 100, "--repetition-penalty", 1.2, "--seed"]
    replies = [chat(*greedy), chat(*seeded, 1), chat(*seeded, 2)]
    assert len(set(replies)) == 3 and all(reply.strip() for reply in replies)
    assert [chat(*greedy), chat(*seeded, 1)] == replies[:2]


@part("slow")
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_chats_that_decode_together_get_their_own_bytes(target, models, sparkinfer, kind):
    counts, steps = ([37], 2) if target.emulated else ([2, 5, 37, 64], 40)
    flags = ["--prompt", 0, "--generate", steps, "--chats", ",".join(map(str, counts))]
    flags += ["--repeat", 1, "--temperature", 1, "--verify", "--json"]
    lines = sparkinfer("bench", models(kind), *target.flags, *flags).stdout
    reports = [json.loads(line) for line in (lines.splitlines() if len(counts) > 1 else [lines])]
    assert [report["chats"] for report in reports] == counts
    assert all(report["verified_bytes"] >= report["chats"] * steps / 2 for report in reports)


def test_the_8_bit_cache_is_smaller_and_close(logits, info):
    q8 = ("--kv", "q8")
    assert info("dense", *q8)["sequence_bytes"] < 0.6 * info("dense")["sequence_bytes"]
    np.testing.assert_array_equal(logits("float", 7, *q8), logits("float", 1, *q8))
    for batch in [1, WIDE]:
        rounded = logits("float", batch, *q8).view(np.float32)
        plain = logits("float", batch).view(np.float32)
        error = row_errors(rounded, plain)
        # Rounding a normal vector to 8 bits changes it by about 0.005.
        assert error.min() > 0 and error.max() < 0.02


def test_the_memory_budget_is_held_to_the_byte(target, models, sparkinfer, info):
    budget = ("--offload", "none", "--memory")
    refusal = sparkinfer("info", models("hybrid"), *target.flags, *budget, "1M", status=1)
    assert "too little memory" in refusal.stderr and "1048576 bytes" in refusal.stderr
    needed = int(refusal.stderr.split("needs ")[1].split()[0])
    assert info("hybrid", *budget, needed)["device_bytes"] == needed
    short = sparkinfer("info", models("hybrid"), *target.flags, *budget, needed - 1, status=1)
    assert "too little memory" in short.stderr


def test_long_inputs_of_experts_fit_a_small_card(sparkinfer, synth, target, tmp_path):
    """Nemotron 3 Nano's fill most of the shared memory that the portable kernels are given."""
    sizes = {"layers": 2, "pattern": "'*E'", "experts": 8, "top_k": 6, "expert_ff": 1856}
    model = synth(*small_preset("nemotron3-nano", **sizes), "--type", "BF16")
    actual, expected = (
        logit_bits(sparkinfer, model, tmp_path, 3, 1, *flags).view(np.float32)
        for flags in [(*target.flags, "--kernels", "portable"), ("--backend", "cpu")]
    )
    assert row_errors(actual, expected).max() < 5e-3
