"""Models of any shape with random F32 weights, written from arrays that a test keeps."""

import json
import struct

import numpy as np
from safetensors.numpy import save_file
from synth_gguf import gguf_string, gguf_value
from tokenizers import Tokenizer, models
from vocabularies import save_folder

VOCABULARY = 64
TOKENS = [(11 + 37 * index) % VOCABULARY for index in range(40)]


class Tensors(dict):
    """By GGUF name, with the slowest axis first."""

    def __init__(self):
        self.rng = np.random.default_rng(1)

    def put(self, name, values):
        self[name] = values.astype(np.float32)

    def matrix(self, name, *shape, gain=1):
        self.put(f"{name}.weight", self.rng.normal(0, gain / shape[-1] ** 0.5, shape))

    def norm(self, name, size):
        self.put(f"{name}.weight", self.rng.uniform(0.5, 1.5, size))

    def feed_forward(self, name, width, hidden, *experts, gain=1):
        self.matrix(name.format("gate"), *experts, hidden, width, gain=gain**0.5)
        self.matrix(name.format("up"), *experts, hidden, width, gain=gain)
        self.matrix(name.format("down"), *experts, width, hidden, gain=1 / gain)

    def ends(self, width):
        self.matrix("token_embd", VOCABULARY, width, gain=width**0.5)
        self.matrix("output", VOCABULARY, width)
        self.norm("output_norm", width)

    def layer(self, index):
        """In float64, by the name without "blk.N." and ".weight"."""
        prefix = "" if index is None else f"blk.{index}."
        return {
            name.removeprefix(prefix).removesuffix(".weight"): values.astype(np.float64)
            for name, values in self.items()
            if name.startswith(prefix)
        }


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def silu(x):
    return x * sigmoid(x)


def swiglu(gate, up):
    return silu(gate) * up


def rms(x, weight=1, epsilon=1e-5):
    return weight * x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def softmax(x, axis=-1):
    masses = np.exp(x - x.max(axis, keepdims=True))
    return masses / masses.sum(axis, keepdims=True)


def cached(x):
    return x.astype(np.float16).astype(np.float64)


def feed_forward(w, suffix, x, act, expert=...):
    gate, up, down = (w[f"ffn_{part}{suffix}"][expert] for part in ("gate", "up", "down"))
    return act(x @ gate.T, x @ up.T) @ down.T


def routed_experts(w, keys, x, inputs, act):
    sums = np.zeros_like(inputs)
    for row, scores in enumerate(sigmoid(x @ w["ffn_gate_inp"].T)):
        chosen = np.argsort(-(scores + w["exp_probs_b.bias"]))[: keys["expert_used_count"]]
        total = scores[chosen].sum() if keys.get("expert_weights_norm") else 1
        for expert in chosen:
            sums[row] += scores[expert] / total * feed_forward(w, "_exps", inputs[row], act, expert)
    return sums * (keys.get("expert_weights_scale") or 1)


def without_none(mapping):
    return {key: value for key, value in mapping.items() if value is not None}


def write_gguf(path, architecture, keys, tensors, general=None, version=3):
    """It has no vocabulary. The keys of `general` do not get the architecture's prefix.

    A tensor of 16-bit words holds the bits of BF16 values.
    """
    entries = {f"{architecture}.{key}": value for key, value in keys.items()}
    entries |= {"general.architecture": architecture, "tokenizer.ggml.model": "no_vocab"}
    entries |= general or {}
    header = b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(entries))
    for key, value in entries.items():
        header += gguf_string(key)
        is_integers = isinstance(value, list) and not any(isinstance(each, str) for each in value)
        header += gguf_value(np.array(value, np.int32) if is_integers else value)
    data = bytearray()
    for name, values in tensors.items():
        layout = f"<I{values.ndim}QIQ"
        header += gguf_string(name)
        kind = 30 if values.dtype == np.uint16 else 0
        header += struct.pack(layout, values.ndim, *values.shape[::-1], kind, len(data))
        data += values.tobytes() + bytes(-values.nbytes % 32)
    path.write_bytes(header + bytes(-len(header) % 32) + data)
    return path


def write_folder(folder, config, tensors):
    vocabulary = {chr(48 + index): index for index in range(VOCABULARY)}
    save_folder(folder, Tokenizer(models.BPE(vocabulary, [])))
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return folder


def logits(sparkinfer, model, out, *flags, tokens=TOKENS, env=None):
    arguments = ["--tokens", "-", "--out", out, "--threads", 2, *flags]
    arguments += [] if "--backend" in flags else ["--backend", "cpu"]
    sparkinfer("logits", model, *arguments, stdin=" ".join(map(str, tokens)), env=env)
    return np.fromfile(out, np.float32).reshape(len(tokens), -1)


def check_logits(sparkinfer, model, expected):
    """A key that rounds the other way as it enters the F16 cache accounts for the tolerance."""
    for batch in (1, 7, len(TOKENS)):
        actual = logits(sparkinfer, model, model.with_name("logits.f32"), "--batch", batch)
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=0)
