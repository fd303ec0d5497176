"""The CPU's logits against the reference logits in tests/golden."""

import json

import check_golden
import numpy as np
import pytest
from backend_checks import ARCHITECTURES, check_golden_case, logit_bits, sized
from compare_transformers import agreement, read_reference, run_program
from conftest import ROOT
from parts import part
from range_checks import SAME_FUNCTION, check_cache_overflow, check_scaling

GOLDEN = ROOT / "tests" / "golden"
TYPES = ["F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q2_K", "Q3_K", "IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
TYPES += ["IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4"]
CASES = [
    *ARCHITECTURES,
    *(f"{name}-f32" for name in ARCHITECTURES),
    *(f"type-{name}" for name in TYPES),
    "split-llama",
    "split-qwen35moe",
    "split-kimi-k3",
]


@pytest.mark.parametrize(
    "case",
    [case if case.endswith("-f32") else pytest.param(case, marks=part("slow")) for case in CASES],
)
def test_logits_match_the_reference_at_every_batch_size(program, case):
    check_golden_case(program, case, "1,7,1024", "--backend", "cpu")


@pytest.mark.parametrize(
    "name, passes", [("llama", False), ("qwen35-f32", False), ("laguna", True)]
)
def test_one_wrong_row_fails_a_case_in_which_no_expert_can_flip(name, passes):
    case = json.loads((GOLDEN / "cases.json").read_text())[name]
    reference = np.load(GOLDEN / f"{name}.npy").astype(np.float32)
    logits = reference.copy()
    assert check_golden.judge(case, reference, logits)[0]
    logits[77] *= 1.1
    assert check_golden.judge(case, reference, logits)[0] == passes


@part("slow")
def test_a_trained_model_matches_transformers(program, real_model):
    tokens, positions, expected = read_reference(GOLDEN / "smollm2-135m-instruct.npz")
    actual = run_program(program, real_model, tokens, ["--backend", "cpu"])[positions]
    divergence, same_top = agreement(expected, actual)
    # Storing the reference in F16 alone gives about 5e-6.
    assert divergence < 5e-5 and same_top == 1


# Attention deals stretches of 256 positions to eight streams, so this length returns to the first.
@part("slow")
@pytest.mark.parametrize(
    "architecture, kind, flags",
    [(name, "Q8_0", []) for name in ARCHITECTURES]
    + [
        ("llama", "BF16", ["--kv", "q8"]),
        ("qwen35", "F32", []),
        ("llama", "IQ2_XS", ["--kernels", "portable"]),
    ],
)
def test_no_bit_depends_on_how_a_prompt_is_cut(
    sparkinfer, synth, tmp_path, architecture, kind, flags
):
    sizes = sized(
        layers=1 if architecture in ("llama", "qwen3", "qwen3moe") else 4, heads=2, kv_heads=1
    )
    model = synth(f"tiny-{architecture}", "--type", kind, *sizes)
    flags = ["--backend", "cpu", "--threads", 1, *flags]
    narrow, wide = (
        logit_bits(sparkinfer, model, tmp_path, 2100, batch, *flags) for batch in [13, 300]
    )
    np.testing.assert_array_equal(wide, narrow)


@pytest.mark.parametrize("kind", ["F32", "BF16"])
@pytest.mark.parametrize("scaling", SAME_FUNCTION)
def test_values_beyond_f16_give_the_right_logits(sparkinfer, tmp_path, scaling, kind):
    batches = [1, 40]
    check_scaling(sparkinfer, tmp_path, scaling, kind, batches, "--backend", "cpu")


def test_values_beyond_the_cache_are_an_error(sparkinfer, tmp_path):
    check_cache_overflow(sparkinfer, tmp_path, [1, 40], "--backend", "cpu")
