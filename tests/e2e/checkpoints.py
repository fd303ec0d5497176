"""Tiny Qwen3.5 checkpoints with random weights, in the layouts of safetensors and HFQ.

An encoder draws a matrix's stored form at random. It returns its tensors, by what follows the
matrix's name, and the values that they stand for by the format's definition.
"""

import functools
import json
import struct
from dataclasses import dataclass

import numpy as np
from vocabularies import save_folder, train

VOCABULARY = 1200
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
HFQ_TYPES = {"F16": 1, "F32": 2, "Q8F16": 3, "MQ4": 44, "MQ4C": 45, "MQ3": 49, "MQ2": 50}


@dataclass
class Stored:
    type: str | int
    shape: tuple
    data: bytes


def plain(values, type="F32"):
    values = np.asarray(values, np.float32)
    data = {"F32": values, "F16": values.astype("<f2"), "BF16": values.view("<u4") >> 16}[type]
    return Stored(
        type, values.shape, data.astype("<u2" if type == "BF16" else data.dtype).tobytes()
    )


def as_bytes(type, codes):
    return Stored(type, codes.shape, codes.astype(np.uint8).tobytes())


def e4m3(codes):
    exponent, fraction = codes >> 3 & 15, codes & 7
    size = np.where(exponent == 0, fraction / 512, (8 + fraction) * 2.0 ** (exponent - 10))
    return np.where(codes & 128, -size, size).astype(np.float32)


def draw_scales(rng, shape, size):
    """Exact in BF16, and far enough apart that a misplaced one shows."""
    scales = np.asarray(size * 2 ** rng.uniform(-1.5, 1, shape), np.float32)
    return np.asarray(scales.view("<u4") & 0xFFFF0000).view(np.float32)


def floats(rng, shape):
    values = rng.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
    return {"": plain(values)}, values


def fp8(tile, suffix="_scale", type="F32"):
    """`tile` is the rows and columns that share a scale, where None is all of them."""

    def encode(rng, shape):
        codes = rng.integers(0, 127, shape) | rng.integers(0, 2, shape) << 7
        rows, columns = (size or whole for size, whole in zip(tile, shape[-2:], strict=True))
        grid = (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // columns))
        scales = draw_scales(rng, grid, shape[-1] ** -0.5 / 100)
        each = scales.repeat(rows, -2).repeat(columns, -1)[..., : shape[-2], : shape[-1]]
        stored = scales.reshape(shape[:-2]) if tile == (None, None) else scales
        tensors = {"": as_bytes("F8_E4M3", codes), suffix: plain(stored, type)}
        return tensors, e4m3(codes) * each

    return encode


def nvfp4(layout):
    def encode(rng, shape):
        codes = rng.integers(0, 16, shape)
        groups = rng.integers(96, 127, (*shape[:-1], shape[-1] // 16))
        groups[..., 0, :2] = [0, 5]  # zero and a subnormal
        factor = draw_scales(rng, shape[:-2], shape[-1] ** -0.5 / 600)
        packed = as_bytes("U8", codes[..., ::2] | codes[..., 1::2] << 4)
        if layout == "modelopt":
            tensors = {"": packed, "_scale_2": plain(factor)}
        else:
            divisor = np.atleast_1d(1 / factor)
            tensors = {"_packed": packed, "_global_scale": plain(divisor)}
            factor = (1 / divisor).reshape(shape[:-2])
        tensors["_scale"] = as_bytes("F8_E4M3", groups)
        return tensors, E2M1[codes] * e4m3(groups).repeat(16, -1) * factor[..., None, None]

    return encode


def q8f16(rng, shape):
    codes = rng.integers(-127, 128, (np.prod(shape) // 32, 32), np.int8)
    scales = draw_scales(rng, (len(codes), 1), shape[-1] ** -0.5 / 74).astype("<f2")
    data = np.hstack([scales.view(np.int8), codes]).tobytes()
    return {"": Stored("Q8F16", shape, data)}, (codes * scales.astype(np.float32)).reshape(shape)


@functools.cache
def rotation():
    def signs(state):
        states = [state := (1103515245 * state + 12345) % 2**31 for _ in range(256)]
        return np.array([1 if state >> 16 & 1 else -1 for state in states])

    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(256)] for i in range(256)])
    return signs(1042)[:, None] * hadamard * signs(42) / 16


def mq(type="MQ4", awq=None):
    """`awq` gives a matrix's AWQ scales from the generator and its width."""
    bits = int(type[2])

    def encode(rng, shape):
        codes = rng.integers(0, 2**bits, (np.prod(shape) // 256, 256), np.uint8)
        step = draw_scales(rng, (len(codes), 1 if type == "MQ4C" else 2), 3.4 * shape[-1] ** -0.5)
        step = (step / 2**bits).astype("<f2")
        offset = (step * (1 - 2**bits) * rng.uniform(0.4, 0.6, step.shape)).astype("<f2")
        header = np.zeros((len(codes), 4), "<f2")
        header[:, : 2 * step.shape[1]] = np.stack([step, offset], -1).reshape(len(codes), -1)
        stream = (codes[..., None] >> np.arange(bits) & 1).reshape(len(codes), -1)
        data = np.hstack([header.view(np.uint8), np.packbits(stream, 1, bitorder="little")])
        step, offset = (x.astype(float).repeat(256 // x.shape[1], 1) for x in (step, offset))
        values = ((codes * step + offset) @ rotation()).reshape(shape)
        tensors = {"": Stored(type, shape, data.tobytes())}
        if awq:
            scales = awq(rng, shape[-1]).astype("<f2")
            tensors[".awq_scale.weight"] = plain(scales, "F16")
            values /= scales
        return tensors, values.astype(np.float32)

    return encode


class Checkpoint:
    """A delta-rule layer and an attention layer. `choose` gives the encoder for a matrix's name."""

    def __init__(self, choose, *, experts=None, hidden=256, state=128, key_heads=2, value_heads=6):
        self.choose, self.rng = choose, np.random.default_rng(1)
        self.tensors, self.values = {}, {}
        width, inner = 256, value_heads * state
        self.config = {
            "architectures": ["Qwen3_5MoeForCausalLM" if experts else "Qwen3_5ForCausalLM"],
            "layer_types": ["linear_attention", "full_attention"],
            "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25},
            "vocab_size": VOCABULARY,
            "num_hidden_layers": 2,
            "max_position_embeddings": 512,
            "rms_norm_eps": 1e-6,
            "hidden_size": width,
            "intermediate_size": hidden,
            "moe_intermediate_size": hidden,
            "shared_expert_intermediate_size": hidden,
            "num_experts": 3,
            "num_experts_per_tok": 3,  # so that rounding cannot change which are chosen
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 128,
            "linear_num_key_heads": key_heads,
            "linear_num_value_heads": value_heads,
            "linear_key_head_dim": state,
        }
        self.matrix("model.embed_tokens.weight", VOCABULARY, width)
        self.matrix("lm_head.weight", VOCABULARY, width)
        self.vector("model.norm.weight", width)

        mixer, channels = "model.layers.0.linear_attn.", 2 * key_heads * state + inner
        for name, rows in {"qkv": channels, "z": inner, "a": value_heads, "b": value_heads}.items():
            self.matrix(f"{mixer}in_proj_{name}.weight", rows, width)
        self.matrix(mixer + "out_proj.weight", width, inner)
        self.matrix(mixer + "conv1d.weight", channels, 1, 4)
        self.vector(mixer + "A_log", value_heads, mean=-2)
        self.vector(mixer + "dt_bias", value_heads)
        self.vector(mixer + "norm.weight", state, mean=1)

        mixer = "model.layers.1.self_attn."
        for name, rows in {"q": 512, "k": 128, "v": 128, "o": width}.items():
            self.matrix(f"{mixer}{name}_proj.weight", rows, width)
        for name in "qk":
            self.vector(f"{mixer}{name}_norm.weight", 128)

        for layer in ("model.layers.0.", "model.layers.1."):
            self.vector(layer + "input_layernorm.weight", width)
            self.vector(layer + "post_attention_layernorm.weight", width)
            self.feed_forward(layer + "mlp.", experts, width, hidden)

    def feed_forward(self, prefix, experts, width, hidden):
        """`experts` is None, "apart" or "fused"."""
        parts = ["shared_expert."] if experts else [""]
        if experts:
            self.matrix(prefix + "gate.weight", 3, width)
            self.matrix(prefix + "shared_expert_gate.weight", 1, width)
        if experts == "apart":
            parts += [f"experts.{index}." for index in range(3)]
        if experts == "fused":
            self.matrix(prefix + "experts.gate_up_proj", 3, 2 * hidden, width)
            self.matrix(prefix + "experts.down_proj", 3, width, hidden)
        for part in parts:
            self.matrix(f"{prefix}{part}gate_proj.weight", hidden, width)
            self.matrix(f"{prefix}{part}up_proj.weight", hidden, width)
            self.matrix(f"{prefix}{part}down_proj.weight", width, hidden)

    def matrix(self, name, *shape):
        tensors, self.values[name] = self.choose(name)(self.rng, shape)
        for suffix, tensor in tensors.items():
            stem = name.removesuffix(".weight") if suffix.startswith(".") else name
            self.tensors[stem + suffix] = tensor

    def vector(self, name, size, mean=0):
        self.values[name] = self.rng.normal(mean, 0.2, size).astype("<f2").astype(np.float32)
        self.tensors[name] = plain(self.values[name], "F16")

    def save(self, folder, tensors=None):
        header, data = {}, bytearray()
        for name, tensor in (tensors or self.tensors).items():
            span = [len(data), len(data) + len(tensor.data)]
            header[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": span}
            data += tensor.data
        text = json.dumps(header).encode()
        save_folder(folder, tokenizer(), config=self.config)
        (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
        return folder

    def save_floats(self, folder):
        return self.save(folder, {name: plain(values) for name, values in self.values.items()})

    def save_hfq(self, path, architecture=5, **metadata):
        metadata = {"config": self.config, "tokenizer": tokenizer().to_str(), **metadata}
        head = json.dumps(metadata).encode() + struct.pack("<I", len(self.tensors))
        for name, tensor in self.tensors.items():
            type, rank = HFQ_TYPES.get(tensor.type, tensor.type), len(tensor.shape)
            head += struct.pack("<H", len(name)) + name.encode()
            head += struct.pack(f"<BB{rank}IIQ", type, rank, *tensor.shape, 0, len(tensor.data))
        start = -(-(32 + len(head)) // 4096) * 4096
        head = b"HFQM" + struct.pack("<IIIQQ", 1, architecture, len(self.tensors), 32, start) + head
        path.write_bytes(head.ljust(start, b"\0") + b"".join(t.data for t in self.tensors.values()))
        return path


@functools.cache
def tokenizer():
    return train(specials=["<s>", "<stop>"])
