"""The HIP module on random weights: over a stand-in for AMD's runtime, which sends launches to the
emulator, and on a card if there is one.

The emulator is slow, so it takes fewer cases, fewer tokens and smaller models.
"""

import contextlib
import ctypes
import functools
import json
from dataclasses import dataclass

import families
import numpy as np
import pytest
from backend_checks import (
    ARCHITECTURES,
    check_family,
    check_gemma3,
    check_golden_case,
    check_offload,
    check_refusal,
    check_sharp_golden,
    devices_of,
    logit_bits,
    make_empty_library,
    row_errors,
)
from parts import part
from range_checks import SCALINGS, check_cache_overflow, check_scaling
from test_golden import CASES

pytestmark = part("hip")

TARGETS = ["gfx950", "gfx1201"]
RUNTIME = "libamdhip64.so.7"
HIP = ("--backend", "hip")


@dataclass(frozen=True)
class Card:
    env: dict
    emulated: bool


@pytest.fixture(scope="session", autouse=True)
def module(build_dir):
    if not (build_dir / "lib" / "libsparkinfer-hip.so").exists():
        pytest.skip("this build has no HIP module")


@pytest.fixture(scope="session")
def stand_in(build_dir):
    """Gives the environment in which the stand-in has these cards and settings."""

    def environment(cards, **settings):
        named = {f"SPARKINFER_TEST_HIP_{name.upper()}": value for name, value in settings.items()}
        folder = build_dir / "hip-stand-in"
        return {"LD_LIBRARY_PATH": folder, "SPARKINFER_TEST_HIP_CARDS": cards, **named}

    return environment


@pytest.fixture(scope="session")
def devices(sparkinfer):
    return functools.partial(devices_of, sparkinfer, "hip")


@pytest.fixture(scope="session", params=[*TARGETS, "device"])
def card(request, stand_in, devices):
    if request.param != "device":
        return Card(stand_in(request.param), emulated=True)
    found = devices()
    if not any(device["available"] for device in found):
        pytest.skip(f"there is no AMD card, so only the emulator runs: {found[0]['reason']}")
    return Card({}, emulated=False)


@pytest.fixture
def logits(sparkinfer, tmp_path):
    def run(env, model, count, batch, *flags):
        return logit_bits(sparkinfer, model, tmp_path, count, batch, *HIP, *flags, env=env)

    return run


def has_runtime():
    for folder in ["", "/opt/rocm/lib/"]:
        for version in [7, 6]:
            with contextlib.suppress(OSError):
                return bool(ctypes.CDLL(f"{folder}libamdhip64.so.{version}"))
    return False


without_rocm = pytest.mark.skipif(has_runtime(), reason="this machine has ROCm")


@pytest.fixture
def refused(sparkinfer, dense):
    return functools.partial(check_refusal, sparkinfer, dense, "hip")


@without_rocm
def test_no_runtime(refused):
    refused({}, "no AMD runtime")


@without_rocm
def test_a_runtime_that_misses_a_library_names_it(refused, tmp_path):
    needed = tmp_path / "libneeded.so"
    make_empty_library(needed)
    env = make_empty_library(tmp_path / RUNTIME, f"-L{tmp_path}", "-Wl,--no-as-needed", "-lneeded")
    needed.unlink()
    refused(env, "does not load: libneeded.so")


def test_a_runtime_that_lacks_a_call(refused, tmp_path):
    refused(make_empty_library(tmp_path / RUNTIME), "too old: it lacks hip")


def test_no_card(refused, stand_in):
    refused(stand_in(""), "finds no card")


def test_a_card_without_kernels(refused, stand_in):
    refused(stand_in("gfx942"), "no kernels for gfx942, only for gfx950, gfx1200, gfx1201")


@without_rocm
def test_rocm_6_is_found(devices, stand_in, tmp_path):
    env = stand_in("gfx1201")
    (tmp_path / "libamdhip64.so.6").symlink_to(env["LD_LIBRARY_PATH"] / RUNTIME)
    assert devices(env | {"LD_LIBRARY_PATH": tmp_path})[0]["available"]


def test_gfx1200_has_the_kernels_of_gfx1201(logits, stand_in, dense):
    first, second = (logits(stand_in(card), dense, 20, 18) for card in ["gfx1200", "gfx1201"])
    np.testing.assert_array_equal(first, second)


def test_each_card_of_several_gets_its_own_kernels(sparkinfer, devices, stand_in, dense):
    env = stand_in("gfx1036,gfx1201,gfx950")
    assert [device["available"] for device in devices(env)] == [False, True, True]
    for flags, target in [([], "gfx1201"), (["--device", 2], "gfx950")]:
        described = json.loads(sparkinfer("info", dense, "--json", *HIP, *flags, env=env).stdout)
        assert described["device"] == f"emulated {target}"
    refusal = sparkinfer("info", dense, *HIP, "--device", 0, env=env, status=1)
    assert "no kernels for gfx1036" in refusal.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_wrong_matrix_layouts_bring_the_plain_kernels(sparkinfer, stand_in, dense, logits, target):
    sound, faulty = stand_in(target), stand_in(target, wrong_layout=1)
    quiet = sparkinfer("info", dense, "--json", *HIP, env=sound)
    assert "kernel_notice" not in json.loads(quiet.stdout) and not quiet.stderr
    warned = sparkinfer("info", dense, "--json", *HIP, env=faulty)
    notice = json.loads(warned.stdout)["kernel_notice"]
    assert "without matrix instructions" in notice and notice in warned.stderr
    for count, batch in [(2, 1), (17, 17)]:
        plain = logits(sound, dense, count, batch, "--kernels", "portable")
        np.testing.assert_array_equal(logits(faulty, dense, count, batch), plain)


# The plain kernels' whole self-test is too slow for the emulator: each product is twelve shuffles.
@pytest.mark.parametrize("batch", [3, 20])
@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_the_plain_kernels_agree_with_the_best(request, card, logits, kind, batch):
    run = functools.partial(logits, card.env, request.getfixturevalue(kind), batch, batch)
    plain, best = (run("--kernels", build).view(np.float32) for build in ["portable", "best"])
    # Sums in another order now and then round an 8-bit or 16-bit activation the other way.
    assert np.median(row_errors(plain, best)) < 0.01


@pytest.mark.parametrize(
    "card, build",
    [("gfx950", "best"), pytest.param("gfx1201", "best", marks=part("slow"))]
    + [("device", "best"), ("device", "portable")],
    indirect=["card"],
)
def test_selftest(card, selftest, build):
    logged = selftest(*HIP, "--kernels", build, env=card.env)
    assert "without matrix instructions" not in logged


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize(
    "card", ["gfx950", pytest.param("gfx1201", marks=part("slow"))], indirect=True
)
def test_f32_logits_match_the_reference(program, card, architecture):
    check_sharp_golden(program, architecture, *HIP, env=card.env)


def test_gemma3_matches_transformers(sparkinfer, card, tmp_path):
    check_gemma3(sparkinfer, tmp_path, *HIP, env=card.env)


@pytest.mark.parametrize("case", families.DISTINCT)
def test_a_family_matches_transformers(sparkinfer, card, tmp_path, case):
    check_family(sparkinfer, tmp_path, case, *HIP, env=card.env)


@pytest.mark.parametrize("kind", ["F32", "BF16"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_values_beyond_f16_give_the_right_logits(sparkinfer, card, tmp_path, scaling, kind):
    batches = [20] if card.emulated else [1, 40, 4096]
    check_scaling(sparkinfer, tmp_path, scaling, kind, batches, *HIP, env=card.env)


def test_values_beyond_the_cache_are_an_error(sparkinfer, card, tmp_path):
    check_cache_overflow(
        sparkinfer, tmp_path, [20] if card.emulated else [1, 40, 4096], *HIP, env=card.env
    )


@pytest.mark.parametrize(
    "card, golden, batches, build",
    [(target, name, "1024", "best") for target in TARGETS for name in ARCHITECTURES]
    + [("device", c, "1,7,17,100,1024", build) for c in CASES for build in ["best", "portable"]],
    indirect=["card"],
)
def test_logits_match_the_reference(program, card, golden, batches, build):
    check_golden_case(program, golden, batches, *HIP, "--kernels", build, env=card.env)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_row_is_identical_at_narrow_widths(request, card, logits, kind):
    run = functools.partial(
        logits, card.env, request.getfixturevalue(kind), 18 if card.emulated else 150
    )
    alone = run(1)
    for width in [3, 9, 16] if card.emulated else range(2, 17):
        np.testing.assert_array_equal(run(width), alone, f"width {width}")


def test_experts_move_to_the_cpu(sparkinfer, card, hybrid, tmp_path):
    check_offload(sparkinfer, hybrid, tmp_path, *HIP, env=card.env)
