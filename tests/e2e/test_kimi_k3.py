"""Kimi K3 on the CPU, with random weights: odd shapes against float64, errors, and its paths."""

import json

import numpy as np
import pytest
from backend_checks import row_errors, sized
from hand_made import (
    TOKENS,
    VOCABULARY,
    Tensors,
    cached,
    check_logits,
    feed_forward,
    logits,
    rms,
    routed_experts,
    sigmoid,
    softmax,
    without_none,
    write_gguf,
)

KEYS = {
    "block_count": 5,
    "context_length": 100,
    "vocab_size": VOCABULARY,
    "embedding_length": 64,
    "feed_forward_length": 96,
    "attention.head_count": 4,
    "attention.head_count_kv": [0, 0, 0, 1, 1],
    "attention.layer_norm_rms_epsilon": 1e-5,
    "attention.q_lora_rank": 32,
    "attention.kv_lora_rank": 32,
    "attention.key_length_mla": 48,
    "attention.value_length_mla": 32,
    "rope.dimension_count": 16,
    "kda.head_dim": 32,
    "ssm.conv_kernel": 4,
    "kda.gate_lower_bound": -5.0,
    "leading_dense_block_count": 1,
    "expert_count": 8,
    "expert_used_count": 2,
    "expert_feed_forward_length": 32,
    "expert_shared_count": 2,
    "expert_latent_length": 32,
    "expert_gating_func": 2,
    "expert_weights_norm": True,
    "expert_weights_scale": 1.0,
    "attn_res.block_size": 2,
    "activation.situ_beta": 4.0,
    "activation.situ_linear_beta": 25.0,
}
ODD = {
    "embedding_length": 37,
    "attention.head_count": 3,
    "attention.head_count_kv": [1, 0, 1, 0, 0],
    "attention.kv_lora_rank": 21,
    "attention.key_length_mla": 18,
    "attention.value_length_mla": 11,
    "rope.dimension_count": 5,
    "kda.head_dim": 10,
    "ssm.conv_kernel": 2,
    "expert_feed_forward_length": 13,
    "expert_latent_length": 19,
    "expert_weights_scale": 1.7,
}
# Changed keys, and the parts of the names of tensors to leave out.
VARIANTS = {
    "usual": ({}, []),
    "odd shapes": (ODD, []),
    "896 experts": ({**ODD, "expert_count": 896, "expert_used_count": 16}, []),
    "softplus decay": ({"kda.gate_lower_bound": None}, []),
    "a block a layer": ({"attn_res.block_size": 1, "attention.head_count": 18}, []),
    "plain stream": ({"attn_res.block_size": 0, "activation.situ_linear_beta": 0.0}, []),
    "no latent space": ({"expert_latent_length": None, "expert_weights_norm": None}, []),
    "no options": ({"attention.q_lora_rank": None}, ["attn_gate", "routed_norm", "shexp"]),
}


def add_kda(t, keys, at):
    width, heads, size = (
        keys["embedding_length"],
        keys["attention.head_count"],
        keys["kda.head_dim"],
    )
    for part in "qkv":
        t.matrix(f"{at}attn_{part}", heads * size, width)
        t.matrix(f"{at}ssm_conv1d_{part}", heads * size, 1, keys["ssm.conv_kernel"])
    t.matrix(f"{at}ssm_g", heads * size, width)
    t.matrix(f"{at}ssm_f_a", size, width)
    t.matrix(f"{at}ssm_f_b", heads * size, size)
    t.matrix(f"{at}ssm_beta", heads, width)
    t.put(f"{at}ssm_dt.bias", t.rng.normal(-2, 1, heads * size))
    t.put(f"{at}ssm_a", -t.rng.uniform(0.5, 2, heads))
    t.norm(f"{at}ssm_norm", size)
    t.matrix(f"{at}attn_output", width, heads * size)


def add_mla(t, keys, at):
    width, heads = keys["embedding_length"], keys["attention.head_count"]
    rank, direct = keys["attention.kv_lora_rank"], keys["rope.dimension_count"]
    query, value = keys["attention.key_length_mla"], keys["attention.value_length_mla"]
    if query_rank := keys.get("attention.q_lora_rank"):
        t.matrix(f"{at}attn_q_a", query_rank, width)
        t.norm(f"{at}attn_q_a_norm", query_rank)
        t.matrix(f"{at}attn_q_b", heads * query, query_rank)
    else:
        t.matrix(f"{at}attn_q", heads * query, width)
    t.matrix(f"{at}attn_kv_a_mqa", rank + direct, width)
    t.norm(f"{at}attn_kv_a_norm", rank)
    t.matrix(f"{at}attn_k_b", heads, rank, query - direct)
    t.matrix(f"{at}attn_v_b", heads, value, rank)
    t.matrix(f"{at}attn_gate", heads * value, width)
    t.matrix(f"{at}attn_output", width, heads * value)


def add_experts(t, keys, at):
    width, hidden = keys["embedding_length"], keys["expert_feed_forward_length"]
    count, latent = keys["expert_count"], keys.get("expert_latent_length")
    t.matrix(f"{at}ffn_gate_inp", count, width)
    t.put(f"{at}exp_probs_b.bias", t.rng.normal(0, 0.1, count))
    t.feed_forward(at + "ffn_{}_exps", latent or width, hidden, count, gain=20)
    t.feed_forward(at + "ffn_{}_shexp", width, hidden * keys["expert_shared_count"], gain=20)
    if latent:
        t.matrix(f"{at}ffn_routed_down", latent, width)
        t.norm(f"{at}ffn_routed_norm", latent)
        t.matrix(f"{at}ffn_routed_up", width, latent)


def random_tensors(keys, left_out=()):
    t, width = Tensors(), keys["embedding_length"]
    t.ends(width)
    scored = ["output"]
    for index, is_mla in enumerate(keys["attention.head_count_kv"]):
        at = f"blk.{index}."
        scored += [f"{at}attn", f"{at}ffn"]
        t.norm(f"{at}attn_norm", width)
        t.norm(f"{at}ffn_norm", width)
        (add_mla if is_mla else add_kda)(t, keys, at)
        if index == 0:
            t.feed_forward(at + "ffn_{}", width, keys["feed_forward_length"], gain=20)
        else:
            add_experts(t, keys, at)
    for name in scored if keys["attn_res.block_size"] else []:
        t.matrix(f"{name}_res_score", width)
    for name in [name for name in t if any(part in name for part in left_out)]:
        del t[name]
    return t


def kda(w, keys, x):
    def by_head(values):
        return values.reshape(len(x), keys["attention.head_count"], -1)

    def convolved(part):
        taps = w[f"ssm_conv1d_{part}"][:, 0].T
        padded = np.pad(x @ w[f"attn_{part}"].T, [(len(taps) - 1, 0), (0, 0)])
        sums = sum(tap * padded[index : index + len(x)] for index, tap in enumerate(taps))
        return by_head(sums * sigmoid(sums))

    q, k, v = map(convolved, "qkv")
    q, k = (a / np.maximum(np.linalg.norm(a, axis=-1, keepdims=True), 1e-5) for a in (q, k))
    f, rate = by_head(x @ w["ssm_f_a"].T @ w["ssm_f_b"].T + w["ssm_dt.bias"]), w["ssm_a"][:, None]
    floor = keys.get("kda.gate_lower_bound")
    decays = np.exp(floor * sigmoid(-rate * f) if floor else rate * np.logaddexp(0, f))
    state, outputs = 0, []
    for t, strength in enumerate(sigmoid(x @ w["ssm_beta"].T)):
        state = state * decays[t][:, :, None]
        update = strength[:, None] * (v[t] - (state * k[t][:, :, None]).sum(1))
        state = state + k[t][:, :, None] * update[:, None]
        outputs.append((state * q[t][:, :, None]).sum(1) / keys["kda.head_dim"] ** 0.5)
    return rms(np.array(outputs), w["ssm_norm"]).reshape(len(x), -1) * sigmoid(x @ w["ssm_g"].T)


def mla(w, keys, x):
    """In the expanded form, which the library does not use."""
    rank, size = keys["attention.kv_lora_rank"], keys["attention.key_length_mla"]
    if "attn_q" in w:
        q = x @ w["attn_q"].T
    else:
        q = rms(x @ w["attn_q_a"].T, w["attn_q_a_norm"]) @ w["attn_q_b"].T
    latent, direct = np.split(x @ w["attn_kv_a_mqa"].T, [rank], axis=1)
    latent, direct = cached(rms(latent, w["attn_kv_a_norm"])), cached(direct)
    heads = []
    for head, (key_up, value_up) in enumerate(zip(w["attn_k_b"], w["attn_v_b"], strict=True)):
        scores = q[:, head * size : (head + 1) * size] @ np.hstack([latent @ key_up, direct]).T
        shares = softmax(np.where(np.tri(len(x)), scores / size**0.5, -np.inf))
        heads.append(shares @ (latent @ value_up.T))
    return np.hstack(heads) * (sigmoid(x @ w["attn_gate"].T) if "attn_gate" in w else 1)


def mlp(w, keys, x):
    def situ(gate, up):
        first, second = keys["activation.situ_beta"], keys["activation.situ_linear_beta"]
        up = second * np.tanh(up / second) if second > 0 else up
        return first * np.tanh(gate / first) * sigmoid(gate) * up

    if "ffn_gate" in w:
        return feed_forward(w, "", x, situ)
    shared = feed_forward(w, "_shexp", x, situ) if "ffn_up_shexp" in w else 0
    if "ffn_routed_up" not in w:
        return routed_experts(w, keys, x, x, situ) + shared
    sums = routed_experts(w, keys, x, x @ w["ffn_routed_down"].T, situ)
    sums = rms(sums, w["ffn_routed_norm"]) if "ffn_routed_norm" in w else sums
    return sums @ w["ffn_routed_up"].T + shared


def reference(keys, tensors):
    def read(w, part):
        candidates = np.array([*bank, stream])
        shares = softmax(rms(candidates) @ w[f"{part}_res_score"], 0)[..., None] if bank else 1
        return rms((shares * candidates).sum(0), w[f"{part}_norm"])

    model, size = tensors.layer(None), keys["attn_res.block_size"]
    bank, stream = [], model["token_embd"][TOKENS]
    for index, is_mla in enumerate(keys["attention.head_count_kv"]):
        w = tensors.layer(index)
        x = read(w, "attn")
        if size and index % size == 0:
            bank, stream = [*bank, stream], 0
        stream = stream + (mla if is_mla else kda)(w, keys, x) @ w["attn_output"].T
        stream = stream + mlp(w, keys, read(w, "ffn"))
    return read(model, "output") @ model["output"].T


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_match_float64(sparkinfer, tmp_path, variant):
    changed, left_out = VARIANTS[variant]
    keys = without_none(KEYS | changed)
    tensors = random_tensors(keys, left_out)
    model = write_gguf(tmp_path / "model.gguf", "kimi-k3", keys, tensors)
    check_logits(sparkinfer, model, reference(keys, tensors))


@pytest.fixture
def refusal(sparkinfer, tmp_path):
    def run(changed, left_out=(), made_for=KEYS):
        keys, tensors = without_none(KEYS | changed), random_tensors(made_for, left_out)
        model = write_gguf(tmp_path / "model.gguf", "kimi-k3", keys, tensors)
        return sparkinfer("info", model, "--backend", "cpu", status=1).stderr

    return run


def test_a_missing_key_is_named(refusal):
    optional = ("kda.gate", "leading", "expert_weights", "expert_latent")
    for key in [key for key in KEYS if not key.startswith(optional)]:
        assert f"'kimi-k3.{key}' is missing" in refusal({key: None})


@pytest.mark.parametrize(
    "key, value",
    [
        ("ssm.conv_kernel", 5),
        ("kda.gate_lower_bound", 0.5),
        ("expert_gating_func", 1),
        ("expert_gating_func", 3),
        ("expert_group_count", 8),
        ("attention.key_length", 47),
        ("attention.key_length_mla", 16),
        ("attention.head_count_kv", [0, 0]),
        ("activation.situ_beta", 0.0),
    ],
)
def test_a_bad_setting_is_named(refusal, key, value):
    assert f"'kimi-k3.{key}'" in refusal({key: value})


def test_too_many_blocks_are_refused(refusal):
    changed = {"block_count": 16, "attention.head_count_kv": [0] * 16, "attn_res.block_size": 1}
    assert "more than 15 blocks" in refusal(changed, made_for=KEYS | changed)


@pytest.mark.parametrize(
    "name",
    ["0.attn_res_score", "1.ssm_conv1d_k", "2.ffn_up_shexp", "3.attn_q_a_norm", "4.exp_probs_b"],
)
def test_a_missing_tensor_is_named(refusal, name):
    assert f"tensor 'blk.{name}." in refusal({}, [name])


def test_a_model_without_a_vocabulary_refuses_text(sparkinfer, tmp_path):
    model = write_gguf(tmp_path / "model.gguf", "kimi-k3", KEYS, random_tensors(KEYS))
    flags = ["--raw", "--prompt", "a", "--backend", "cpu"]
    assert "no vocabulary" in sparkinfer("run", model, *flags, status=1).stderr


PREPARED = ["--enable", "moe_prepared_a8w4"]


def info(sparkinfer, model, *flags):
    return json.loads(sparkinfer("info", model, "--json", "--backend", "cpu", *flags).stdout)


def test_epilogue_q8_folds_every_gate_and_changes_no_bit(sparkinfer, synth, tmp_path):
    model, off = synth("tiny-kimi-k3"), ["--disable", "epilogue_q8"]
    removed = (
        info(sparkinfer, model, *off)["quantise_ops"] - info(sparkinfer, model)["quantise_ops"]
    )
    assert removed == 5 + 1 + 2 * 4  # mixers, the dense layer, and shared and routed experts
    runs = [
        logits(sparkinfer, model, tmp_path / "out", "--batch", 7, *flags) for flags in ([], off)
    ]
    assert runs[0].tobytes() == runs[1].tobytes()


def test_prepared_experts_serve_narrow_passes_alone(sparkinfer, synth, tmp_path):
    model = synth("tiny-kimi-k3")
    for width, stage in ((16, "prepared_experts"), (17, "expert_up")):
        described = info(sparkinfer, model, "--width", width, *PREPARED)
        assert described["paths"]["moe_prepared_a8w4"]["state"] == "active"
        stages = {kernel["stage"] for kernel in described["kernels"]}
        assert stages & {"prepared_experts", "expert_up"} == {stage}
    general, alone, together = (
        logits(sparkinfer, model, tmp_path / "out", "--batch", batch, *flags)
        for batch, flags in ((16, []), (1, PREPARED), (16, PREPARED))
    )
    assert alone.tobytes() == together.tobytes() != general.tobytes()
    assert np.median(row_errors(alone, general)) < 0.1


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["tiny-llama"], "no routed experts"),
        (["tiny-kimi-k3", "--type", "Q8_0", *sized(layers=2)], "is Q8_0, not MXFP4"),
        (["tiny-kimi-k3", *sized(layers=2, expert_ff=96)], "256 x 96"),
        (["tiny-qwen3moe", "--type", "MXFP4"], "latent space"),
    ],
)
def test_prepared_experts_decline_with_a_reason(sparkinfer, synth, arguments, words):
    path = info(sparkinfer, synth(*arguments), *PREPARED)["paths"]["moe_prepared_a8w4"]
    assert path["state"] == "declined" and words in path["reason"]
