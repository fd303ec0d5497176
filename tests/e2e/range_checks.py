"""Whole models whose weights or activations leave F16's range, for each backend's tests."""

import numpy as np
from backend_checks import VOCABULARY, logit_bits, row_errors
from editable import Editable

# Exponents of two for the first layer's tensors. The layer computes the same function under each.
SAME_FUNCTION = {
    "large hidden values": {"ffn_up": 20, "ffn_down": -20},
    "small hidden values": {"ffn_up": -20, "ffn_down": 20},
    "large norms": {"ffn_norm": 20, "ffn_gate": -20, "ffn_up": -20},
    "small norms": {"attn_norm": -20, "attn_q": 20, "attn_k": 20, "attn_v": 20},
}
# This makes another function, whose residual stream is as large as Gemma's.
LARGE_RESIDUAL = {"large residual": {"ffn_up": 20}}
SCALINGS = SAME_FUNCTION | LARGE_RESIDUAL


def scaled_model(path, exponents, kind, hidden=64):
    model = Editable("llama", "layers=2", "embd=128", f"ff={hidden}", f"vocab={VOCABULARY}")
    for name, exponent in exponents.items():
        model.tensors[f"blk.0.{name}.weight"] *= 2.0**exponent
    for name, values in model.tensors.items():
        if kind == "BF16" and values.ndim == 2:
            model.tensors[name] = (values.view(np.uint32) >> 16).astype(np.uint16)
    return model.save(path)


def check_scaling(sparkinfer, folder, scaling, kind, batches, *flags, env=None):
    """The reference is the CPU, which computes in F32, on the unscaled model where there is one."""
    hidden, count = (2048 if max(batches) > 1000 else 64), max(batches)
    model = scaled_model(folder / "scaled.gguf", SCALINGS[scaling], kind, hidden)
    plain = scaled_model(folder / "plain.gguf", LARGE_RESIDUAL.get(scaling, {}), kind, hidden)
    expected = logit_bits(sparkinfer, plain, folder, count, count, "--backend", "cpu")
    for batch in batches:
        rows = min(count, 2 * batch + 1)
        actual = logit_bits(sparkinfer, model, folder, rows, batch, *flags, env=env)
        errors = row_errors(actual.view(np.float32), expected[:rows].view(np.float32))
        assert errors.max() < 0.004, f"{batch} rows at a time"


def check_cache_overflow(sparkinfer, folder, batches, *flags, env=None):
    for operand, undoing in [("attn_v", "attn_output"), ("attn_k", "attn_q")]:
        model = scaled_model(folder / "scaled.gguf", {operand: 18, undoing: -18}, "F32")
        for batch in batches:
            for cache in ["f16", "q8"]:
                arguments = ["--tokens", "-", "--out", folder / "out", "--batch", batch]
                arguments += ["--kv", cache, *flags]
                result = sparkinfer(
                    "logits", model, *arguments, stdin="7 " * batch, env=env, status=1
                )
                assert "the cache cannot hold" in result.stderr
