"""The Vulkan module on random weights: on lavapipe, Mesa's software driver, under the validation
layers, and on a GPU if there is one.

A stand-in for the loader gives lavapipe the quirks of other devices.
"""

import functools
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import families
import numpy as np
import pytest
from backend_checks import (
    ARCHITECTURES,
    DEFAULT_PATHS,
    check_family,
    check_gemma3,
    check_golden_case,
    check_offload,
    check_overlap,
    check_refusal,
    check_sharp_golden,
    check_streaming,
    devices_of,
    disabling,
    info_of,
    logit_bits,
    make_empty_library,
    row_errors,
    sized,
)
from conftest import ROOT
from parts import part
from range_checks import SCALINGS, check_cache_overflow, check_scaling
from test_golden import CASES

pytestmark = part("vulkan")

KIT = ROOT / ".venv" / "vulkan"
LOG_AND_BREAK = "VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK"
VULKAN = ("--backend", "vulkan")


@dataclass(frozen=True)
class Device:
    env: dict
    is_software: bool


@pytest.fixture(scope="session", autouse=True)
def module(build_dir):
    if not (build_dir / "lib" / "libsparkinfer-vulkan.so").exists():
        pytest.skip("this build has no Vulkan module")


@pytest.fixture(scope="session")
def lavapipe(build_dir, tmp_path_factory):
    """Gives the environment of lavapipe with these quirks. A finding of the layers ends the run."""
    drivers = list(KIT.glob("share/vulkan/icd.d/lvp_icd.*json"))
    if not drivers or not (build_dir / "vulkan-stand-in").exists():
        pytest.skip("lavapipe is missing: scripts/deps --all installs it")
    folder = tmp_path_factory.mktemp("vulkan")
    name = "VkLayer_khronos_validation.json"
    manifest = json.loads((KIT / "share" / "vulkan" / "explicit_layer.d" / name).read_text())
    manifest["layer"]["library_path"] = str(KIT / "lib" / manifest["layer"]["library_path"])
    (folder / name).write_text(json.dumps(manifest))

    def environment(*quirks):
        return {
            "LD_LIBRARY_PATH": build_dir / "vulkan-stand-in",
            "LD_PRELOAD": KIT / "lib" / "libstdc++.so.6",  # the system's is too old for the layers
            "SPARKINFER_TEST_VULKAN_LOADER": KIT / "lib" / "libvulkan.so.1",
            "SPARKINFER_TEST_VULKAN_QUIRKS": " ".join(quirks),
            "VK_DRIVER_FILES": drivers[0],
            "VK_LAYER_PATH": folder,
            "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
            "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
            "VK_KHRONOS_VALIDATION_DEBUG_ACTION": LOG_AND_BREAK,
            "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
            "XDG_CACHE_HOME": folder,
            "CUDA_VISIBLE_DEVICES": "",
            "HIP_VISIBLE_DEVICES": "",
        }

    return environment


@pytest.fixture(scope="session", params=["lavapipe", "gpu"])
def device(request, sparkinfer):
    if request.param == "lavapipe":
        return Device(request.getfixturevalue("lavapipe")(), is_software=True)
    found = devices_of(sparkinfer, "vulkan")
    if not any(each["available"] and "llvmpipe" not in each["name"] for each in found):
        pytest.skip("there is no Vulkan GPU, so only lavapipe runs")
    return Device({}, is_software=False)


@pytest.fixture
def logits(sparkinfer, tmp_path):
    def run(env, model, count, batch, *flags):
        return logit_bits(sparkinfer, model, tmp_path, count, batch, *VULKAN, *flags, env=env)

    return run


@pytest.fixture(scope="session")
def info(sparkinfer):
    def run(env, model, *flags):
        return info_of(sparkinfer, model, *flags, env=env)

    return run


# Results


@pytest.mark.parametrize("build", [pytest.param("best", marks=part("slow")), "portable"])
def test_selftest(device, selftest, build):
    selftest(*VULKAN, "--kernels", build, env=device.env)


@part("slow")
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_f32_logits_match_the_reference(program, device, architecture):
    check_sharp_golden(program, architecture, *VULKAN, env=device.env)


@part("slow")
def test_gemma3_matches_transformers(sparkinfer, device, tmp_path):
    check_gemma3(sparkinfer, tmp_path, *VULKAN, env=device.env)


@part("slow")
@pytest.mark.parametrize("case", families.DISTINCT)
def test_a_family_matches_transformers(sparkinfer, device, tmp_path, case):
    check_family(sparkinfer, tmp_path, case, *VULKAN, env=device.env)


@pytest.mark.parametrize("kind", ["F32", "BF16"])
@pytest.mark.parametrize("scaling", SCALINGS)
def test_values_beyond_f16_give_the_right_logits(sparkinfer, device, tmp_path, scaling, kind):
    batches = [1, 40] if device.is_software else [1, 40, 4096]
    check_scaling(sparkinfer, tmp_path, scaling, kind, batches, *VULKAN, env=device.env)


def test_values_beyond_the_cache_are_an_error(sparkinfer, device, tmp_path):
    check_cache_overflow(
        sparkinfer,
        tmp_path,
        [1, 40] if device.is_software else [1, 40, 4096],
        *VULKAN,
        env=device.env,
    )


@pytest.mark.parametrize(
    "device, golden, batches, build",
    [("lavapipe", case, "7,1024", "best") for case in CASES if not case.startswith("split-")]
    + [("lavapipe", name, "7,1024", "portable") for name in ARCHITECTURES]
    + [("gpu", case, "1,7,17,100,1024", build) for case in CASES for build in ["best", "portable"]],
    indirect=["device"],
)
def test_logits_match_the_reference(program, device, golden, batches, build):
    check_golden_case(program, golden, batches, *VULKAN, "--kernels", build, env=device.env)


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_row_is_identical_at_narrow_widths(request, device, logits, kind):
    model = request.getfixturevalue(kind)
    run = functools.partial(logits, device.env, model, 18 if device.is_software else 150)
    alone = run(1)
    for width in [3, 9, 16] if device.is_software else range(2, 17):
        np.testing.assert_array_equal(run(width), alone, f"width {width}")


# The self-test's are 128 wide. Heads of 96 take the kernels of wide passes.
@pytest.mark.parametrize("size", [32, 96])
def test_delta_rule_heads_of_other_sizes(sparkinfer, synth, device, logits, tmp_path, size):
    model = synth(
        "tiny-qwen35", "--type", "F32", *sized(layers=1, k_heads=1, v_heads=3, state=size)
    )
    expected = logit_bits(sparkinfer, model, tmp_path, 22, 1, "--backend", "cpu").view(np.float32)
    for batch in [3, 19]:
        assert (
            row_errors(logits(device.env, model, 22, batch).view(np.float32), expected).max() < 1e-4
        )


@pytest.mark.parametrize("batch", [1, 40])
def test_the_default_paths_are_active_and_change_no_bit(device, logits, info, hybrid, batch):
    paths = info(device.env, hybrid, *VULKAN)["paths"]
    assert [paths[path]["state"] for path in DEFAULT_PATHS] == ["active"] * 3
    run = functools.partial(logits, device.env, hybrid, batch + 2, batch)
    np.testing.assert_array_equal(run(*disabling(DEFAULT_PATHS)), run())


def test_the_other_paths_decline_with_a_reason(device, info, dense):
    for path in ["exact_shape_gateup", "prefill_int8", "prefill_fp8", "prefill_fp4"]:
        report = info(device.env, dense, *VULKAN, "--enable", path)["paths"][path]
        assert report["state"] == "declined" and report["reason"]


def test_a_chat_is_the_same_with_a_drafter(device, sparkinfer, hybrid):
    def chat(*flags):
        command = ["chat", hybrid, *VULKAN, "--max-tokens", 8, "--seed", 1, *flags]
        return sparkinfer(*command, stdin="abab\nabab\n", env=device.env).stdout

    reply = chat()
    assert reply.strip() and chat("--draft", "ngram") == reply


def test_drafts_are_turned_down_in_a_model_without_wide_passes(device, sparkinfer, hybrid, dense):
    command = ["run", hybrid, *VULKAN, "--context", 16, "--raw", "--prompt", "a", "--seed", 1]
    reply = sparkinfer(*command, env=device.env).stdout
    assert reply.strip() and sparkinfer(*command, "--draft", dense, env=device.env).stdout == reply


@pytest.mark.parametrize("device", ["gpu"], indirect=True)  # lavapipe is too slow for it
def test_a_real_model_chats(device, sparkinfer, real_model):
    turns = "My name is Ada. What is the capital of France?\nWhat is my name?\n"
    command = ["chat", real_model, "--temperature", 0, "--max-tokens", 24]
    reply = sparkinfer(*command, *VULKAN, stdin=turns).stdout
    assert (
        "Paris" in reply and reply == sparkinfer(*command, "--backend", "cpu", stdin=turns).stdout
    )


def test_experts_move_to_the_cpu(sparkinfer, device, hybrid, tmp_path):
    check_offload(sparkinfer, hybrid, tmp_path, *VULKAN, env=device.env)


def test_the_device_works_while_the_cpu_has_the_experts(sparkinfer, synth, device):
    check_overlap(sparkinfer, synth, *VULKAN, env=device.env)


def test_long_prompts_stream_the_experts(sparkinfer, synth, device, tmp_path):
    check_streaming(sparkinfer, synth, tmp_path, *VULKAN, env=device.env)


# Other devices


@part("slow")
def test_the_layers_end_a_run_that_breaks_a_rule(sparkinfer, lavapipe, dense):
    result = sparkinfer("info", dense, *VULKAN, env=lavapipe("leaks_shaders"), status=None)
    assert result.returncode != 0 and "Validation Error" in result.stdout + result.stderr


def test_auto_takes_a_gpu_and_never_a_software_device(lavapipe, info, dense):
    assert info(lavapipe(), dense)["backend"] == "cpu"
    for kind in ["discrete", "integrated"]:
        assert info(lavapipe(kind), dense)["backend"] == "vulkan"


@pytest.mark.parametrize(
    "quirks, backend",
    [
        ("intel", "cpu"),
        ("intel arc", "vulkan"),
        ("radeon two_units", "cpu"),
        ("radeon", "vulkan"),
        ("molten", "vulkan"),
    ],
)
def test_auto_takes_an_integrated_gpu_unless_it_is_small(sparkinfer, lavapipe, quirks, backend):
    log = sparkinfer("selftest", "--only", "^embed/F32", env=lavapipe("integrated", quirks)).stderr
    assert f"testing {backend} device" in log and "; cuda: " in log
    assert ("is too small to beat the CPU" in log) == (backend == "cpu")


def test_a_small_gpu_runs_if_it_is_named(lavapipe, info, dense):
    assert "UHD" in info(lavapipe("integrated", "intel"), dense, *VULKAN)["device"]


def test_memory_that_firmware_set_aside_is_not_capped_by_the_hosts(sparkinfer, lavapipe):
    [device] = devices_of(sparkinfer, "vulkan", lavapipe("integrated", "radeon", "carve_out"))
    assert device["free_bytes"] > 32 << 40


@pytest.mark.parametrize(
    "quirks, has_matrices",
    [("intel arc", False), ("amds_driver", False), ("amds_driver rdna3", True), ("radeon", True)],
)
def test_matrices_are_not_used_where_they_are_slow(
    sparkinfer, lavapipe, dense, quirks, has_matrices
):
    described = info_of(sparkinfer, dense, *VULKAN, env=lavapipe(quirks))
    assert ("kernel_notice" not in described) == has_matrices


def test_small_tiles_give_the_bits_of_large_ones(lavapipe, logits, hybrid):
    small, large = (logits(lavapipe(*each), hybrid, 70, 70) for each in [["small_shared"], []])
    np.testing.assert_array_equal(small, large)


def test_auto_passes_over_a_gpu_that_fails_its_check(sparkinfer, lavapipe, dense):
    env = lavapipe("discrete", "wrong_dots")
    result = sparkinfer("info", dense, "--json", env=env)
    assert json.loads(result.stdout)["backend"] == "cpu"
    assert "passing over vulkan device 0" in result.stderr and "failed the check" in result.stderr
    assert "choose the cpu" in sparkinfer("info", dense, "--device", 0, env=env, status=1).stderr


def test_a_path_that_is_declined_does_not_spoil_the_check(lavapipe, info, dense):
    assert info(lavapipe("discrete"), dense, "--enable", "prefill_fp4")["backend"] == "vulkan"


def test_a_device_without_matrices_says_so(lavapipe, info, logits, dense):
    assert "kernel_notice" not in info(lavapipe(), dense, *VULKAN)
    plain = lavapipe("no_matrices")
    assert "no cooperative matrices" in info(plain, dense, *VULKAN)["kernel_notice"]
    portable = logits(lavapipe(), dense, 20, 20, "--kernels", "portable")
    np.testing.assert_array_equal(logits(plain, dense, 20, 20), portable)


def test_attention_needs_no_reductions(program, lavapipe, info, dense):
    def kernels(env):
        return {stage["kernel"] for stage in info(env, dense, *VULKAN, "--width", 64)["kernels"]}

    plain = lavapipe("no_reductions")
    assert kernels(lavapipe()) ^ kernels(plain) == {"register_attend", "matrix_attend"}
    check_golden_case(program, "laguna-f32", "1024", *VULKAN, env=plain)


@pytest.mark.parametrize("fault", ["wrong_dots", "wrong_matrices"])
def test_a_driver_that_miscompiles_is_refused_at_load(sparkinfer, lavapipe, dense, fault):
    env = lavapipe("integrated", fault)
    refusal = sparkinfer("info", dense, *VULKAN, env=env, status=1).stderr
    assert "failed the check" in refusal and "the portable kernels may work" in refusal
    sparkinfer("info", dense, *VULKAN, "--kernels", "portable", env=env)


def test_a_split_model_has_its_copies_checked_at_load(sparkinfer, lavapipe, synth):
    model = synth("tiny-llama", "--type", "F32", *sized(layers=2))
    flags = (*VULKAN, "--device", "0,0", "--kernels", "portable")
    refusal = sparkinfer("info", model, *flags, env=lavapipe("discrete", "wrong_copies"), status=1)
    assert "failed the check exchange/narrow" in refusal.stderr


def test_experts_are_cut_to_fit_the_largest_buffer(sparkinfer, synth, lavapipe, logits):
    model = synth("tiny-qwen3moe", "--type", "Q8_0", *sized(layers=1, experts=48))
    small, flags = lavapipe("small_buffers"), ("--context", 24)
    for batch in [1, 20]:
        whole = logits(lavapipe(), model, batch + 2, batch, *flags)
        np.testing.assert_array_equal(logits(small, model, batch + 2, batch, *flags), whole)
    refusal = sparkinfer("info", model, *VULKAN, "--context", 8192, env=small, status=1)
    assert "in one piece" in refusal.stderr


def test_streamed_experts_are_cut_too(sparkinfer, synth, lavapipe, tmp_path):
    check_streaming(sparkinfer, synth, tmp_path, *VULKAN, env=lavapipe("small_buffers"))


@pytest.mark.parametrize("kind, width", [("F32", 1312), ("F16", 1312), ("Q4_K", 2304)])
def test_matrices_are_cut_to_fit_the_largest_buffer(synth, lavapipe, logits, kind, width):
    model = synth("tiny-llama", "--type", kind, *sized(layers=1, embd=1024, ff=width))
    small, flags = lavapipe("small_buffers"), ("--context", 24)
    whole = logits(lavapipe(), model, 22, 20, *flags)
    np.testing.assert_array_equal(logits(small, model, 22, 20, *flags), whole)


def test_pipelines_are_cached_and_a_damaged_cache_is_replaced(lavapipe, logits, dense, tmp_path):
    folder = tmp_path / "new" / "cache"
    run = functools.partial(logits, lavapipe(), dense, 2, 1, "--cache", folder)
    first = run()
    [file] = folder.iterdir()
    whole = file.read_bytes()
    for damaged in [whole, whole[:5], whole[:-9] + b"?" + whole[-8:]]:
        file.write_bytes(damaged)
        np.testing.assert_array_equal(run(), first)
        assert file.read_bytes() == whole


# Failures


def test_a_library_that_is_not_the_loader(sparkinfer, dense, tmp_path):
    env = make_empty_library(tmp_path / "libvulkan.so.1")
    check_refusal(sparkinfer, dense, "vulkan", env, "is not Vulkan's loader")


def test_a_loader_that_does_not_open(sparkinfer, dense, tmp_path):
    (tmp_path / "libvulkan.so.1").write_text("no library")
    check_refusal(sparkinfer, dense, "vulkan", {"LD_LIBRARY_PATH": tmp_path}, "loader")


def test_no_driver(sparkinfer, lavapipe, dense, tmp_path):
    env = lavapipe() | {"VK_DRIVER_FILES": tmp_path / "none.json", "VK_INSTANCE_LAYERS": None}
    check_refusal(sparkinfer, dense, "vulkan", env, "no driver is installed")


@pytest.mark.parametrize(
    "quirk, reason",
    [("old_driver", "has Vulkan 1.2, and 1.3 is needed"), ("no_int64", "the feature shaderInt64")],
)
def test_a_device_that_lacks_something(sparkinfer, lavapipe, dense, quirk, reason):
    check_refusal(sparkinfer, dense, "vulkan", lavapipe("discrete", quirk), reason)


@pytest.fixture
def in_one_process(lavapipe):
    """Runs a function of vulkan_scenes.py, which changes the quirks as it goes."""

    def run(name, *arguments):
        settings = lavapipe() | {"PYTHONPATH": ROOT / "bindings" / "python"}
        env = os.environ | {key: str(value) for key, value in settings.items()}
        command = [sys.executable, ROOT / "tests" / "e2e" / "vulkan_scenes.py", name, *arguments]
        result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_a_model_loads_again_after_a_lost_device_and_full_memory(in_one_process, dense):
    in_one_process("lose_device_and_fill_memory", dense)


def test_each_call_that_fails_is_an_error_and_leaks_nothing(in_one_process, hybrid, tmp_path):
    in_one_process("fail_each_call", hybrid, tmp_path / "chat")


def test_a_long_pass_is_cut_and_weights_are_held_once(in_one_process, synth):
    model = synth("tiny-llama", "--type", "Q8_0", *sized(layers=1, embd=4096, ff=16384))
    in_one_process("count_submissions_and_memory", model)
