#!/usr/bin/env python3
"""Write a drafter with seeded random weights for a preset of synth_gguf.py.

    synth_drafter.py KIND PRESET OUT [--seed N] [--type T] [--set KEY=VALUE] [--draft KEY=VALUE]

OUT is a GGUF file if it ends in .gguf, and otherwise a Hugging Face folder of F32 weights.
--set changes the target's preset, as it did for synth_gguf.py, and --draft one of DRAFT_DEFAULTS.
An `mtp` sidecar has the tensors that synth_gguf.py puts in the target with --set mtp=1.
"""

from __future__ import annotations

import argparse
import ast
import io
import json
import math
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import synth_gguf as synth
from safetensors.numpy import save_file

I64 = 27
DRAFT_DEFAULTS: dict[str, Any] = dict(
    layers=2, ff=512, heads=4, kv_heads=2, block=8, rank=0, from_anchor=None, causal=None,
    taps=None,  # layer inputs
    window=0,  # of all layers but the last, or in Laguna's drafter of all
    yarn=0.0,  # the factor
    reduced=0,  # the size of a reduced vocabulary
    link_by_token=False,  # markov_w2 covers the whole vocabulary even so
    own_ends=False,  # an embedding and a head; for MTP these replace the optional norm
)  # fmt: skip
KINDS: dict[str, dict[str, Any]] = {
    "mtp": {},
    "dflash": dict(window=12),
    "dspark": dict(block=7, rank=64, yarn=32.0),
    "laguna": dict(window=12),
}
# The sizes of published drafters.
FULL_SIZES: dict[tuple[str, str], dict[str, Any]] = {
    ("dflash", "qwen3.6-35b-a3b"): dict(layers=6, ff=6144, heads=32, kv_heads=8, block=16,
                                        window=4096, taps=[2, 7, 12, 17, 23, 28, 33, 38]),
    ("dspark", "qwen3.8-27b"): dict(layers=5, ff=10240, heads=40, kv_heads=8, rank=256,
                                    taps=[5, 17, 29, 41, 53]),
    ("laguna", "laguna-xs"): dict(layers=5, ff=8192, heads=64, kv_heads=8, block=16, window=512,
                                  taps=[2, 14, 26, 34, 40]),
}  # fmt: skip
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "ffn_norm|post_attention_norm": "post_attention_layernorm",
    "attn_(.)_norm": r"self_attn.\1_norm",
    "attn_(q|k|v|o|g)(utput|ate)?": r"self_attn.\1_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
    "ffn_(.*)_shexp": r"mlp.shared_expert.\1_proj",
    "ffn_(.*)_exps": r"mlp.experts.{}.\1_proj",
    "ffn_(.*)": r"mlp.\1_proj",
}
OTHER_NAMES = {
    "nextn.eh_proj": "mtp.fc",
    "nextn.enorm": "mtp.pre_fc_norm_embedding",
    "nextn.hnorm": "mtp.pre_fc_norm_hidden",
    "nextn.shared_head_norm": "mtp.norm",
    "token_embd": "embed_tokens",
    "output": "lm_head",
    "output_norm": "norm",
    "enc.output_norm": "hidden_norm",
    "enc.aux_norm": "aux_hidden_norms.{}",
    "fc": "fc",
    "markov_w1": "markov_head.markov_w1",
    "markov_w2": "markov_head.markov_w2",
    "conf_proj": "confidence_head.proj",
}


@dataclass
class Drafter:
    model: synth.Model
    config: dict[str, Any]  # of the folder form
    d2t: list[int] = field(default_factory=list)


def common_config(c: SimpleNamespace, architecture: str) -> dict[str, Any]:
    return {
        "architectures": [architecture],
        "hidden_size": c.embd,
        "num_hidden_layers": c.layers,
        "intermediate_size": c.ff,
        "num_attention_heads": c.heads,
        "num_key_value_heads": c.kv_heads,
        "head_dim": c.head_dim,
        "rms_norm_eps": 1e-6,
        "vocab_size": c.vocab,
        "max_position_embeddings": 262144,
        "rope_theta": c.rope_base,
    }


def mtp_sidecar(target: SimpleNamespace, own_ends: bool, force_type: str | None) -> Drafter:
    c = SimpleNamespace(**{**vars(target), "mtp": 1})
    m = synth.build(c, force_type)
    head = f"blk.{c.layers}."
    m.tensors = [t for t in m.tensors if t.name.startswith(head) or not t.name.startswith("blk.")]
    if own_ends:
        m.tensors = [t for t in m.tensors if "shared_head_norm" not in t.name]
        m.matrix("nextn.embed_tokens", c.embd, c.vocab, gain=math.sqrt(c.embd))
        m.matrix("nextn.shared_head_head", c.embd, c.vocab, gain=2.5)
    config = common_config(c, "Qwen3_5MoeForCausalLM" if c.experts else "Qwen3_5ForCausalLM")
    config["layer_types"] = [
        "full_attention" if i % 4 == 3 else "linear_attention" for i in range(c.layers)
    ]
    if c.experts:
        config |= {"num_experts": c.experts, "num_experts_per_tok": c.top_k}
        config["moe_intermediate_size"] = config["shared_expert_intermediate_size"] = c.expert_ff
    return Drafter(m, config)


def add_block_settings(drafter: Drafter, target: SimpleNamespace, is_laguna: bool) -> None:
    m, config, c = drafter.model, drafter.config, drafter.model.c
    mask = target.vocab - 2
    m.meta["tokenizer.ggml.mask_token_id"] = mask
    m.keys({"block_size": c.block, "target_layers": np.array(c.taps, np.int32)})
    config["dflash_config"] = {
        "block_size": c.block,
        "mask_token_id": mask,
        "target_layer_ids": [layer - 1 for layer in c.taps],
    }
    if c.from_anchor is not None:
        m.keys({"sample_from_anchor": c.from_anchor})
        config["sample_from_anchor"] = c.from_anchor
    if c.causal is not None:
        m.keys({"attention.causal": c.causal})
        config["dflash_config"]["causal"] = c.causal
    if is_laguna:
        m.keys({"decoder_arch": "laguna"})
    if c.window:
        slides = [is_laguna or i < c.layers - 1 for i in range(c.layers)]
        m.keys({"attention.sliding_window": c.window})
        m.keys({"attention.sliding_window_pattern": np.array(slides, np.int32)})
        config["sliding_window"] = c.window
        config["layer_types"] = ["sliding_attention" if s else "full_attention" for s in slides]
    if c.yarn:
        m.keys({"rope.scaling.type": "yarn", "rope.scaling.factor": c.yarn})
        m.keys({"rope.scaling.original_context_length": 8192})
        config["rope_scaling"] = dict(
            rope_type="yarn", factor=c.yarn, original_max_position_embeddings=8192
        )


def block_drafter(
    kind: str, target: SimpleNamespace, sizes: dict[str, Any], force_type: str | None
) -> Drafter:
    # A plain Qwen3 model, whose keys and tensors are then changed.
    c = SimpleNamespace(**{**vars(target), **sizes, "experts": 0, "mtp": 0, "head_dim": 128})
    c.taps = c.taps or sorted({1, (target.layers + 1) // 2, target.layers})
    c.arch = "qwen3"
    m = synth.build(c, force_type or "Q8_0")
    c.arch = "dflash"
    m.meta = {key.replace("qwen3.", "dflash."): value for key, value in m.meta.items()}
    m.meta["general.architecture"] = "dflash"
    if kind == "laguna":
        for m.layer in range(c.layers):
            m.matrix("attn_gate", c.embd, c.heads)
    m.layer = -1
    m.tensors = [t for t in m.tensors if t.name not in ("token_embd.weight", "output.weight")]
    if c.own_ends:
        m.matrix("token_embd", c.embd, c.vocab, gain=2 * math.sqrt(c.embd))
    if c.own_ends or c.reduced:
        m.matrix("output", c.embd, c.reduced or c.vocab, gain=2)
    m.matrix("fc", len(c.taps) * c.embd, c.embd)
    m.norm("enc.output_norm", c.embd)
    if kind == "laguna":
        m.floats("enc.aux_norm.weight", c.embd, len(c.taps), std=0.3, mean=1.0)
    if c.rank:
        m.matrix("markov_w1", c.rank, c.vocab, gain=math.sqrt(c.rank))
        m.matrix("markov_w2", c.rank, c.vocab if c.link_by_token else c.reduced or c.vocab, gain=2)
        m.floats("conf_proj.weight", c.embd + c.rank, 1, std=0.1)

    classes = {"laguna": "DFlashLagunaForCausalLM", "dspark": "DSparkDraftModel"}
    drafter = Drafter(m, common_config(c, classes.get(kind, "DFlashDraftModel")))
    drafter.d2t = [i * c.vocab // c.reduced for i in reversed(range(c.reduced))]
    add_block_settings(drafter, target, kind == "laguna")
    return drafter


def build(
    kind: str, preset: str, target: list[str], changes: dict[str, Any], force_type: str | None
) -> Drafter:
    sizes = DRAFT_DEFAULTS | KINDS[kind] | FULL_SIZES.get((kind, preset), {}) | changes
    if kind == "mtp":
        return mtp_sidecar(synth.preset(preset, target), sizes["own_ends"], force_type)
    return block_drafter(kind, synth.preset(preset, target), sizes, force_type)


def arrays(model: synth.Model, seed: int) -> dict[str, np.ndarray]:
    """The values that a model of F32 tensors is written with, slowest axis first."""
    result = {}
    pools: dict[Any, np.ndarray] = {}
    for t in model.tensors:
        data = io.BytesIO()
        synth.write_tensor(data, t, seed, pools)
        result[t.name] = np.frombuffer(data.getvalue(), np.float32).reshape(t.shape[::-1])
    return result


def write_gguf(drafter: Drafter, path: Path, seed: int) -> None:
    m = drafter.model
    count = len(drafter.d2t)
    if count:
        m.tensors.append(synth.Tensor("d2t", (2 * count,), "F32", 1.0))
    with open(path, "w+b") as f:
        synth.write(m, f, seed)
        if not count:
            return
        # synth_gguf.py writes no integers, so floats of the same size have held their place.
        m.tensors.pop()
        f.seek(-(8 * count + -8 * count % synth.ALIGNMENT), io.SEEK_END)
        f.write(np.array(drafter.d2t, np.int64).tobytes())
        f.seek(0)
        record = synth.gguf_string("d2t") + struct.pack("<I", 1)
        f.seek(f.read(64 << 20).index(record + struct.pack("<QI", 2 * count, 0)) + len(record))
        f.write(struct.pack("<QI", count, I64))


def folder_name(name: str, is_mtp: bool) -> str:
    """With {} for the index, if the folder has a tensor for each slab."""
    layer, stem = re.findall(r"^(?:blk\.(\d+)\.)?(.*)\.weight$", name)[0]
    if stem in OTHER_NAMES:
        return OTHER_NAMES[stem] + ".weight"
    match, new = next((m, n) for old, n in LAYER_NAMES.items() if (m := re.fullmatch(old, stem)))
    return f"{'mtp.layers.0' if is_mtp else f'layers.{layer}'}.{match.expand(new)}.weight"


def write_folder(drafter: Drafter, folder: Path, seed: int) -> None:
    is_mtp = drafter.model.c.mtp > 0
    tensors: dict[str, np.ndarray] = {}
    for name, values in arrays(drafter.model, seed).items():
        if is_mtp and not name.startswith("blk."):
            continue
        new = folder_name(name, is_mtp)
        if "{}" in new:
            tensors |= {new.format(i): slab for i, slab in enumerate(values)}
        else:
            tensors[new] = values - 1 if is_mtp and "norm" in name else values
    if "dflash.decoder_arch" in drafter.model.meta:
        for layer in range(drafter.model.c.layers):
            name = f"layers.{layer}.self_attn.{{}}_proj.weight"
            tensors[name.format("qkv")] = np.vstack([tensors.pop(name.format(p)) for p in "qkv"])
    if drafter.d2t:
        tensors["d2t"] = np.array(drafter.d2t, np.int64) - np.arange(len(drafter.d2t))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(drafter.config, indent=2))
    save_file(tensors, folder / "model.safetensors")


def write(drafter: Drafter, path: Path, seed: int) -> Path:
    (write_gguf if path.suffix == ".gguf" else write_folder)(drafter, path, seed)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("preset", choices=synth.PRESETS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--type", choices=synth.QUANTS, help="of every matrix in a GGUF file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--draft", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    changes = {key: ast.literal_eval(value) for key, value in (o.split("=", 1) for o in args.draft)}
    force_type = args.type if args.out.suffix == ".gguf" else "F32"
    write(build(args.kind, args.preset, args.set, changes, force_type), args.out, args.seed)


if __name__ == "__main__":
    main()
