"""Laguna on the CPU, with random weights: both containers against float64, and errors."""

import re

import numpy as np
import pytest
from hand_made import (
    TOKENS,
    VOCABULARY,
    Tensors,
    cached,
    check_logits,
    feed_forward,
    rms,
    routed_experts,
    softmax,
    swiglu,
    without_none,
    write_folder,
    write_gguf,
)

WIDTH, HEAD, KV_HEADS, HEADS, WINDOW, EXPERTS = 48, 32, 2, [4, 6, 6, 4], 5, 8
KEYS = {
    "block_count": 4,
    "context_length": 2048,
    "vocab_size": VOCABULARY,
    "embedding_length": WIDTH,
    "feed_forward_length": 40,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "attention.key_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.sliding_window": WINDOW,
    "attention.sliding_window_pattern": 3,
    "rope.freq_base": 100.0,
    "rope.dimension_count": HEAD // 2,
    "rope.freq_base_swa": 50.0,
    "rope.dimension_count_swa": HEAD,
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 512,
    "rope.scaling.yarn_beta_fast": 16.0,
    "rope.scaling.yarn_attn_factor": 1.0,  # a placeholder
    "leading_dense_block_count": 1,
    "expert_count": EXPERTS,
    "expert_used_count": 3,
    "expert_feed_forward_length": 24,
    "expert_shared_feed_forward_length": 20,
    "expert_weights_norm": True,
    "expert_weights_scale": 2.5,
}
YARN = {
    "rope_type": "yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 512,
    "beta_fast": 16,
}
ROPE = {
    "full_attention": {**YARN, "rope_theta": 100.0, "partial_rotary_factor": 0.5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
CONFIG = {
    "architectures": ["LagunaForCausalLM"],
    "model_type": "laguna",
    "num_hidden_layers": 4,
    "max_position_embeddings": 2048,
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": 40,
    "num_attention_heads": HEADS[0],
    "num_attention_heads_per_layer": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD,
    "rms_norm_eps": 1e-5,
    "sliding_window": WINDOW,
    "layer_types": ["full_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "mlp_layer_types": ["dense", "sparse", "sparse", "sparse"],
    "rope_parameters": ROPE,
    "num_experts": EXPERTS,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 24,
    "shared_expert_intermediate_size": 20,
    "moe_routed_scaling_factor": 2.5,
    "moe_router_logit_softcapping": 0.0,
}
RENAMED = {
    r"^output\.": "lm_head.",
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "blk": "model.layers",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_(.)_norm": r"self_attn.\1_norm",
    r"attn_(.)(utput|ate)?\.": r"self_attn.\1_proj.",
    "ffn_gate_inp": "mlp.gate",
    "exp_probs_b.bias": "mlp.experts.e_score_correction_bias",
    "ffn_(.*)_shexp": r"mlp.shared_expert.\1_proj",
    "ffn_(.*)_exps": r"mlp.experts.{}.\1_proj",
    "ffn_([a-z]*)": r"mlp.\1_proj",
}
AS_TRANSFORMERS_HOLDS_THEM = {r"experts\.e_": "gate.e_", "shared_expert": "shared_experts"}


def random_tensors(per_element=False):
    t = Tensors()
    t.ends(WIDTH)
    for index, heads in enumerate(HEADS):
        at = f"blk.{index}."
        for name, size in (("attn", WIDTH), ("ffn", WIDTH), ("attn_q", HEAD), ("attn_k", HEAD)):
            t.norm(f"{at}{name}_norm", size)
        for part, count in (("q", heads), ("k", KV_HEADS), ("v", KV_HEADS)):
            t.matrix(f"{at}attn_{part}", count * HEAD, WIDTH)
        t.matrix(f"{at}attn_gate", heads * HEAD if per_element else heads, WIDTH)
        t.matrix(f"{at}attn_output", WIDTH, heads * HEAD)
        if index == 0:
            t.feed_forward(at + "ffn_{}", WIDTH, 40)
            continue
        t.matrix(f"{at}ffn_gate_inp", EXPERTS, WIDTH)
        t.put(f"{at}exp_probs_b.bias", t.rng.normal(0, 0.1, EXPERTS))
        t.feed_forward(at + "ffn_{}_exps", WIDTH, 24, EXPERTS)
        t.feed_forward(at + "ffn_{}_shexp", WIDTH, 20)
    return t


def for_folder(tensors, renamed=RENAMED):
    result = {}
    for name, values in tensors.items():
        spelled = name
        for pattern, replacement in renamed.items():
            spelled = re.sub(pattern, replacement, spelled)
        slabs = values if "{}" in spelled else [values]
        result |= {spelled.format(index): slab for index, slab in enumerate(slabs)}
    return result


def rotated(x, slides, yarn_scale):
    pairs = HEAD // 2 if slides else HEAD // 4
    speeds, scale = (50.0 if slides else 100.0) ** (-np.arange(pairs) / pairs), 1
    if not slides:
        low, high = (pairs * np.log(512 / (2 * np.pi * turns)) / np.log(100) for turns in (16, 1))
        ramp = np.interp(np.arange(pairs), [np.floor(low), np.ceil(high)], [1, 1 / 4])
        speeds, scale = speeds * ramp, 1 + 0.1 * np.log(4) if yarn_scale == 1 else yarn_scale
    turns = scale * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
    points = (x[..., :pairs] + 1j * x[..., pairs : 2 * pairs]) * turns
    return np.concatenate([points.real, points.imag, x[..., 2 * pairs :]], -1)


def attention(w, x, slides, yarn_scale):
    q, k, v = ((x @ w[f"attn_{part}"].T).reshape(len(x), -1, HEAD) for part in "qkv")
    q, k = rms(q, w["attn_q_norm"]), rms(k, w["attn_k_norm"])
    q, k = rotated(q, slides, yarn_scale), rotated(k, slides, yarn_scale)
    k, v = (cached(a).repeat(q.shape[1] // KV_HEADS, 1) for a in (k, v))
    seen = np.tri(len(x)) - (np.tri(len(x), k=-WINDOW) if slides else 0)
    shares = softmax(np.where(seen, np.einsum("thd,shd->hts", q, k) / HEAD**0.5, -np.inf))
    gates = np.logaddexp(0, x @ w["attn_gate"].T).reshape(*q.shape[:2], -1)
    return (np.einsum("hts,shd->thd", shares, v) * gates).reshape(len(x), -1) @ w["attn_output"].T


def reference(tensors, keys=KEYS):
    model = tensors.layer(None)
    stream, yarn_scale = model["token_embd"][TOKENS], keys["rope.scaling.yarn_attn_factor"]
    for index in range(len(HEADS)):
        w = tensors.layer(index)
        slides = "attention.sliding_window" in keys and index % 3 != 0
        stream = stream + attention(w, rms(stream, w["attn_norm"]), slides, yarn_scale)
        x = rms(stream, w["ffn_norm"])
        stream = stream + feed_forward(w, "_shexp" if index else "", x, swiglu)
        stream = stream + (routed_experts(w, keys, x, x, swiglu) if index else 0)
    return rms(stream, model["output_norm"]) @ model["output"].T


@pytest.mark.parametrize(
    "per_element, changed",
    [
        (False, {}),
        (True, {"expert_weights_norm": False}),
        (False, {"attention.sliding_window": None}),
        (False, {"rope.scaling.yarn_attn_factor": 1.25}),
    ],
)
def test_a_gguf_matches_float64(sparkinfer, tmp_path, per_element, changed):
    keys, tensors = without_none(KEYS | changed), random_tensors(per_element)
    model = write_gguf(tmp_path / "model.gguf", "laguna", keys, tensors)
    check_logits(sparkinfer, model, reference(tensors, keys))


@pytest.mark.parametrize(
    "gating, renamed", [(True, RENAMED), ("per-element", RENAMED | AS_TRANSFORMERS_HOLDS_THEM)]
)
def test_a_folder_matches_float64(sparkinfer, tmp_path, gating, renamed):
    tensors = random_tensors(gating == "per-element")
    config = CONFIG | {"gating": gating}
    model = write_folder(tmp_path / "model", config, for_folder(tensors, renamed))
    check_logits(sparkinfer, model, reference(tensors))


@pytest.mark.parametrize(
    "key, value, words",
    [
        ("moe_router_logit_softcapping", 30.0, "is not supported"),
        ("swa_attention_sink_enabled", True, "is not supported"),
        ("moe_apply_router_weight_on_input", True, "is not supported"),
        ("layer_types", ["chunked_attention"] * 4, "'chunked_attention'"),
        ("mlp_layer_types", ["dense"], "has 1 entries"),
        ("sliding_window", None, "is missing"),
        (
            "rope_parameters",
            {"full_attention": ROPE["full_attention"]},
            "sliding_attention.rope_theta",
        ),
    ],
)
def test_a_bad_setting_is_named(sparkinfer, tmp_path, key, value, words):
    model = write_folder(tmp_path / "model", CONFIG | {key: value}, for_folder(random_tensors()))
    message = sparkinfer("info", model, "--backend", "cpu", status=1).stderr
    assert f"'{key}" in message and words in message
