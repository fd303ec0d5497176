"""Checks that each backend's tests run, given its flags and its environment."""

import itertools
import json
import os
import subprocess
import sys

import families
import gemma3
import numpy as np
from conftest import MODELS, TOOLS

VOCABULARY = 512
ARCHITECTURES = ["llama", "qwen3", "qwen3moe", "qwen35", "qwen35moe", "laguna", "kimi-k3"]
DEFAULT_PATHS = ["epilogue_q8", "activation_memo", "moe_device_tilemap"]
SMALL_HYBRID = {"heads": 2, "kv_heads": 1, "k_heads": 1, "v_heads": 1, "experts": 4, "top_k": 2}


def sized(**fields):
    return [word for name, value in fields.items() for word in ("--set", f"{name}={value}")]


def small_preset(preset, **fields):
    """The arguments for a full-size preset that is cut down to the size of a tiny one."""
    sizes = {"layers": 3, "embd": 64, "ff": 64, "vocab": VOCABULARY, "heads": 2, "kv_heads": 1}
    return [preset, *sized(**sizes | {"experts": 4, "top_k": 2, "expert_ff": 64} | fields)]


SMALL_PRESETS = {
    "gemma4": small_preset("gemma4-26b-a4b", layers=6, full_kv_heads=1, window=24),
    "gpt-oss": small_preset("gpt-oss-20b", layers=2, window=24),
    "lfm2": small_preset("lfm2-8b-a1b", layers=4),
    "nemotron": small_preset("nemotron3-nano", layers=4, pattern="'ME*E'", v_heads=8),
    "glm": small_preset("glm-4.7-flash", layers=2, q_rank=64),
}


def disabling(paths):
    return [word for path in paths for word in ("--disable", path)]


def devices_of(sparkinfer, backend, env=None):
    found = json.loads(sparkinfer("devices", "--json", env=env).stdout)
    return [device for device in found if device["backend"] == backend]


def logit_bits(sparkinfer, model, folder, count, batch, *flags, env=None):
    """A model's logits as a row of bit patterns for each token."""
    out = folder / "logits.f32"
    out.unlink(missing_ok=True)
    tokens = " ".join(str((37 + 101 * index) % VOCABULARY) for index in range(count))
    arguments = ["--tokens", "-", "--out", out, "--batch", batch, *flags]
    sparkinfer("logits", model, *arguments, stdin=tokens, env=env)
    rows = np.fromfile(out, np.float32).reshape(count, VOCABULARY)
    assert np.isfinite(rows).all() and (rows.std(axis=1) > 0).all()
    return rows.view(np.uint32)


def row_errors(actual, expected):
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def check_golden_case(program, case, batches, *flags, env=None, tokens=None):
    check = [sys.executable, TOOLS / "check_golden.py", program, "--only", f"^{case}$"]
    check += ["--models", MODELS, *([f"--tokens={tokens}"] if tokens else [])]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    result = subprocess.run(
        [*check, "--batch", batches, "--", *flags], capture_output=True, text=True, env=environment
    )
    summary = f"\n{batches.count(',') + 1} passed, 0 failed\n"
    assert result.stdout.endswith(summary), result.stdout + result.stderr


def check_sharp_golden(program, architecture, *flags, env=None):
    """A short run for slow devices, with a wide pass and a narrow one.

    The wide pass is longer than a chunk of the delta rule, and than the tiny models' window.
    """
    check_golden_case(program, f"{architecture}-f32", "66", *flags, env=env, tokens=72)
    # A single row has kernels of its own, which a dense model and a routed one cover.
    if architecture in ("llama", "qwen35moe"):
        check_golden_case(program, f"{architecture}-f32", "1", *flags, env=env, tokens=3)


def check_family(sparkinfer, folder, case, *flags, env=None):
    """Prefill with a narrow pass after it, and decode past any window, against transformers."""
    model = families.write_model(folder / case, case)
    for batch, count in [(33, 40), (1, 13)]:
        error = families.golden_error(
            sparkinfer, model, case, *flags, "--batch", batch, count=count, env=env
        )
        assert error < families.LIMIT, batch


def check_gemma3(sparkinfer, folder, *flags, env=None):
    """Prefill with a narrow pass after it, and decode past the window, against transformers."""
    model = gemma3.write_model(folder / "gemma3")
    for batch, count in [(33, 40), (1, 13)]:
        error = gemma3.golden_error(
            sparkinfer, model, *flags, "--batch", batch, count=count, env=env
        )
        assert error < gemma3.LIMIT, batch


def info_of(sparkinfer, model, *flags, env=None):
    return json.loads(sparkinfer("info", model, "--json", *flags, env=env).stdout)


def resident_bytes(sparkinfer, model, *flags, env=None):
    """The least memory with which the whole model stays on its device."""
    flags = ("--plan", *flags, "--memory", 1, "--offload", "none")
    return info_of(sparkinfer, model, *flags, env=env)["needed_bytes"]


def check_offload(sparkinfer, model, folder, *flags, env):
    """A byte less than the model needs must move experts to the CPU, which rounds a little."""
    flags = (*flags, "--context", 16)
    tight = (*flags, "--memory", resident_bytes(sparkinfer, model, *flags, env=env) - 1)
    described = info_of(sparkinfer, model, *tight, env=env)
    assert "experts" in described["placement"][-1]["holds"]
    offloaded, resident = (
        logit_bits(sparkinfer, model, folder, 8, 3, *each, env=env).view(np.float32)
        for each in (tight, flags)
    )
    assert np.median(row_errors(offloaded, resident)) < 0.02


def check_overlap(sparkinfer, synth, *flags, env=None):
    """The shared expert must be queued after the inputs have left, and before the host's turn."""
    model = synth("tiny-qwen35moe", *sized(**SMALL_HYBRID | {"layers": 1, "experts": 16}))
    flags = (*flags, "--context", 16)
    least = resident_bytes(sparkinfer, model, *flags, env=env)
    steps = info_of(sparkinfer, model, *flags, "--memory", least - 1, env=env)["kernels"]
    stages = [stage for stage, _ in itertools.groupby(step["stage"] for step in steps)]
    assert stages[stages.index("cpu_experts") :][1:3] == ["shared_gate_up", "cpu_experts"], stages


def check_streaming(sparkinfer, synth, folder, *flags, env=None, preset=("tiny-qwen3moe",)):
    sizes = sized(layers=3, embd=256, heads=1, kv_heads=1, experts=128, top_k=1, vocab=VOCABULARY)
    model, flags = synth(preset[0], *sizes, *preset[1:]), (*flags, "--context", 640)
    planned = info_of(sparkinfer, model, "--plan", *flags, env=env)["device_bytes"]
    tight = (*flags, "--memory", planned - model.stat().st_size * 2 // 7)
    assert "streamed" in info_of(sparkinfer, model, *tight, env=env)["placement"][-1]["holds"]
    offloaded, resident = (
        logit_bits(sparkinfer, model, folder, 640, 512, *each, env=env).view(np.float32)
        for each in (tight, flags)
    )
    # The first pass has 512 rows. The second is short, so the CPU has its experts.
    np.testing.assert_array_equal(offloaded[:512], resident[:512])
    assert 0 < np.median(row_errors(offloaded[512:], resident[512:])) < 0.05


def check_refusal(sparkinfer, model, backend, env, reason):
    """The backend must be listed with the reason, refuse with it, and be passed over by `auto`."""
    [device] = devices_of(sparkinfer, backend, env)
    assert not device["available"] and reason in device["reason"]
    refusal = sparkinfer("info", model, "--backend", backend, env=env, status=1)
    assert f"cannot use the {backend} backend: {device['reason']}" in refusal.stderr
    assert info_of(sparkinfer, model, env=env)["backend"] != backend


def make_empty_library(path, *flags):
    """Gives the environment in which a library with no functions is found under this name."""
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", path, *flags], check=True)
    return {"LD_LIBRARY_PATH": path.parent}
