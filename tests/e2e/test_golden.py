"""The CPU's logits against the reference logits in tests/golden."""

import pytest
from backend_checks import ARCHITECTURES, check_golden_case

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


@pytest.mark.parametrize("case", CASES)
def test_logits_match_the_reference_at_every_batch_size(program, case):
    check_golden_case(program, case, "1,7,1024", "--backend", "cpu")
