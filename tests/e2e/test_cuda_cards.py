"""The shipped CUDA module over a stand-in for NVIDIA's driver, which has the limits of real cards.

The stand-in takes the image that the module chose, and emulates the kernels' source instead.
"""

import json
import re

import pytest
from backend_checks import check_golden_case, check_refusal, devices_of, info_of
from parts import part

pytestmark = part("images")

CUDA = ("--backend", "cuda")
# From NVIDIA's specifications: the compute capability, the processors, the KiB of shared memory on
# each, the MiB of memory, and whether that is the host's.
CARDS = {
    "RTX 2080": (75, 46, 64, 8 << 10, 0),
    "RTX 3060": (86, 28, 100, 12 << 10, 0),
    "Orin": (87, 16, 164, 64 << 10, 1),
    "RTX 4090": (89, 128, 100, 24 << 10, 0),
    "B300": (103, 160, 228, 288 << 10, 0),
    "RTX 5090": (120, 170, 100, 32 << 10, 0),
    "DGX Spark": (121, 48, 100, 128 << 10, 1),
    "a later card": (130, 32, 100, 16 << 10, 0),
}


@pytest.fixture(scope="module")
def stand_in(build_dir):
    folder = build_dir / "cuda-stand-in"
    if not folder.exists():
        pytest.skip("this build has no CUDA module")

    def environment(card):
        facts = CARDS.get(card, card)
        return {"LD_LIBRARY_PATH": folder, "SPARKINFER_TEST_CUDA_CARD": " ".join(map(str, facts))}

    return environment


@pytest.mark.parametrize(
    "card, kernels, image, has_fp8",
    [
        ("RTX 3060", "best", "sm_80", False),
        ("Orin", "best", "PTX", False),
        ("RTX 4090", "best", "sm_89", True),
        ("RTX 4090", "portable", "sm_80", False),
        ("B300", "best", "sm_100", True),
        ("RTX 5090", "best", "sm_120", True),
        ("DGX Spark", "best", "sm_120", True),
        ("a later card", "best", "PTX", False),
    ],
)
def test_each_card_gets_its_image(sparkinfer, stand_in, dense, card, kernels, image, has_fp8):
    flags = ["--kernels", kernels, "--enable", "prefill_fp8", "--json"]
    result = sparkinfer("info", dense, *flags, env=stand_in(card))
    assert set(re.findall(r"stand-in: (\w+)", result.stderr)) == {image}
    described = json.loads(result.stdout)
    assert described["backend"] == "cuda"
    assert (described["paths"]["prefill_fp8"]["state"] == "active") == has_fp8


@pytest.mark.parametrize("card", ["RTX 3060", "RTX 4090", "RTX 5090"])
def test_logits_match_the_reference(program, stand_in, card):
    check_golden_case(program, "qwen3moe", "1,1024", *CUDA, env=stand_in(card), tokens=18)


def test_an_older_card_is_refused(sparkinfer, stand_in, dense):
    check_refusal(sparkinfer, dense, "cuda", stand_in("RTX 2080"), "they need sm_80 or later")


def test_blackwell_is_checked_at_load(sparkinfer, stand_in, dense):
    env = stand_in("RTX 5090") | {"SPARKINFER_TEST_CUDA_IDLE": 1}
    assert "failed the check" in sparkinfer("info", dense, *CUDA, env=env, status=1).stderr
    assert info_of(sparkinfer, dense, env=env)["backend"] != "cuda"


def test_unified_memory_is_as_free_as_the_hosts(sparkinfer, stand_in):
    [device] = devices_of(sparkinfer, "cuda", stand_in("DGX Spark"))
    [host] = devices_of(sparkinfer, "cpu")
    assert host["free_bytes"] / 2 < device["free_bytes"] <= host["total_bytes"]


def test_a_card_keeps_a_reserve(sparkinfer, stand_in, synth):
    model = synth("tiny-llama", "--type", "F32", "--set", "layers=1", "--set", "ff=32768")

    def plan(mebibytes):
        flags = [*CUDA, "--plan", "--offload", "none", "--context", 16, "--json"]
        env = stand_in((86, 28, 100, mebibytes, 0))
        return json.loads(sparkinfer("info", model, *flags, env=env, status=None).stdout)

    # The card's free memory is measured once the context has taken its share.
    context_bytes = (256 << 20) + 28 * 1536 * 1024
    needed = (plan(1024)["device_bytes"] - context_bytes >> 20) + 1
    assert not plan(needed + 1)["fits"]
    assert plan(needed * 16 // 15 + 1)["fits"]
