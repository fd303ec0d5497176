"""Drafters and their targets in float64. Nothing is cached: each call starts from all the tokens.

Models are GGUF files of synth_gguf.py and synth_drafter.py, read with the gguf package.
"""

import gguf
import numpy as np
from hand_made import cached, feed_forward, sigmoid, silu, softmax, swiglu
from hand_made import rms as rms_with


class File:
    def __init__(self, path):
        reader = gguf.GGUFReader(path)
        self.architecture = reader.fields["general.architecture"].contents()
        prefix = self.architecture + "."
        self.keys = {
            name.removeprefix(prefix): field.contents()
            for name, field in reader.fields.items()
            if name.startswith(prefix)
        }
        self.tensors = {
            t.name.removesuffix(".weight"): np.array(t.data)
            if t.name == "d2t"
            else gguf.dequantize(t.data, t.tensor_type).astype(np.float64)
            for t in reader.tensors
        }

    def layer(self, index):
        prefix = f"blk.{index}."
        return {n.removeprefix(prefix): t for n, t in self.tensors.items() if n.startswith(prefix)}


def rms(x, weight):
    return rms_with(x, weight, 1e-6)


def softplus(x):
    return np.logaddexp(0, x)


def rope(keys, x, suffix=""):
    """Turns [position, head, value]. The suffix is that of a Laguna target's sliding layers."""
    size = keys.get("rope.dimension_count" + suffix, x.shape[-1])
    base = keys["rope.freq_base" + suffix]
    pairs = np.arange(size // 2)
    speeds, scale = base ** (-2 * pairs / size), 1
    if keys.get("rope.scaling.type") == "yarn" and not suffix:
        factor, original = keys["rope.scaling.factor"], keys["rope.scaling.original_context_length"]
        low, high = size * np.log(original / (2 * np.pi * np.array([32, 1]))) / (2 * np.log(base))
        low, high = max(0, np.floor(low)), min(size - 1, np.ceil(high))
        blend = np.clip((pairs - low) / (high - low), 0, 1)
        speeds, scale = speeds * (1 - blend + blend / factor), 1 + 0.1 * np.log(factor)
    turns = scale * np.exp(1j * np.arange(len(x))[:, None, None] * speeds)
    turned = (x[..., : size // 2] + 1j * x[..., size // 2 : size]) * turns
    return np.concatenate([turned.real, turned.imag, x[..., size:]], -1)


def attention(keys, w, x, start=0, window=0, causal=True, rope_suffix=""):
    """All rows of x give keys and values, and those from `start` on ask."""
    count, size = len(x), len(w["attn_q_norm"])
    heads = w["attn_output"].shape[1] // size
    q = (x @ w["attn_q"].T).reshape(count, heads, -1)
    k, v = ((x @ w[name].T).reshape(count, -1, size) for name in ("attn_k", "attn_v"))
    if "attn_gate" in w:
        gate = softplus(x @ w["attn_gate"].T)[..., None]
    else:
        gate = sigmoid(q[..., size:]) if q.shape[-1] > size else 1
    q = rope(keys, rms(q[..., :size], w["attn_q_norm"]), rope_suffix)
    k = rope(keys, rms(k, w["attn_k_norm"]), rope_suffix)
    k, v = (np.repeat(cached(part), heads // k.shape[1], 1) for part in (k, v))
    age = np.arange(count)[:, None] - np.arange(count)
    visible = ((age >= 0) | (not causal)) & (age < (window or count))
    scores = np.where(visible, np.einsum("qhd,khd->hqk", q, k) / size**0.5, -np.inf)
    attended = np.einsum("hqk,khd->qhd", softmax(scores), v) * gate
    return attended.reshape(count, -1)[start:] @ w["attn_output"].T


def delta_rule(keys, w, x):
    size, key_heads, count = keys["ssm.state_size"], keys["ssm.group_count"], len(x)
    padded = np.pad(x @ w["attn_qkv"].T, ((3, 0), (0, 0)))
    mixed = silu(sum(w["ssm_conv1d"][:, j] * padded[j : j + count] for j in range(4)))
    q, k, v = np.split(mixed.reshape(count, -1, size), [key_heads, 2 * key_heads], 1)
    of_head = np.arange(v.shape[1]) % key_heads
    q, k = (a[:, of_head] / np.sqrt((a * a).sum(-1) + 1e-6)[:, of_head, None] for a in (q, k))
    decay = np.exp(w["ssm_a"] * softplus(x @ w["ssm_alpha"].T + w["ssm_dt.bias"]))
    strength = sigmoid(x @ w["ssm_beta"].T)
    state, recalled = np.zeros((v.shape[1], size, size)), np.zeros_like(v)
    for t in range(count):
        state *= decay[t, :, None, None]
        update = strength[t, :, None] * (v[t] - np.einsum("hvk,hk->hv", state, k[t]))
        state += update[:, :, None] * k[t][:, None]
        recalled[t] = np.einsum("hvk,hk->hv", state, q[t]) / size**0.5
    gated = rms(recalled, w["ssm_norm"]).reshape(count, -1) * silu(x @ w["attn_gate"].T)
    return gated @ w["ssm_out"].T


def add_mlp(keys, w, stream):
    """The tests' routers choose every expert, so that no rounding can change the choice."""
    x = rms(stream, w.get("ffn_norm", w.get("post_attention_norm")))
    if "ffn_gate" in w:
        return stream + feed_forward(w, "", x, swiglu)
    assert keys["expert_used_count"] == keys["expert_count"]
    logits, shared = x @ w["ffn_gate_inp"].T, feed_forward(w, "_shexp", x, swiglu)
    if "ffn_gate_inp_shexp" in w:
        shares, shared = softmax(logits), shared * sigmoid(x @ w["ffn_gate_inp_shexp"])[:, None]
    else:
        shares = keys["expert_weights_scale"] * softmax(np.log(sigmoid(logits)))
    routed = (s[:, None] * feed_forward(w, "_exps", x, swiglu, e) for e, s in enumerate(shares.T))
    return stream + sum(routed) + shared


def trunk_layers(model):
    return model.keys["block_count"] - model.keys.get("nextn_predict_layers", 0)


def streams(target, tokens):
    """The input of each layer, and then the last one's result."""
    keys, result = target.keys, [target.tensors["token_embd"][tokens]]
    for index in range(trunk_layers(target)):
        w = target.layer(index)
        x = rms(result[-1], w["attn_norm"])
        if "ssm_a" in w:
            mixed = delta_rule(keys, w, x)
        elif target.architecture == "laguna" and index % 4 != 0:
            window = keys["attention.sliding_window"]
            mixed = attention(keys, w, x, window=window, rope_suffix="_swa")
        else:
            mixed = attention(keys, w, x)
        result.append(add_mlp(keys, w, result[-1] + mixed))
    return result


def output_states(target, tokens):
    return rms(streams(target, tokens)[-1], target.tensors["output_norm"])


def mtp_step(target, head, tokens, states):
    """The last row's state and logits. `states` has the one that each token is paired with."""
    w, trunk = head.layer(trunk_layers(head)), target.tensors
    embedded = w.get("nextn.embed_tokens", trunk["token_embd"])[tokens]
    y = np.hstack([rms(embedded, w["nextn.enorm"]), rms(states, w["nextn.hnorm"])])
    y = y @ w["nextn.eh_proj"].T
    y = add_mlp(head.keys, w, y + attention(head.keys, w, rms(y, w["attn_norm"])))
    state = rms(y[-1], w.get("nextn.shared_head_norm", trunk["output_norm"]))
    return state, w.get("nextn.shared_head_head", trunk["output"]) @ state


def layer_taps(target, drafter, tokens):
    inputs = streams(target, tokens)
    return np.hstack([inputs[layer] for layer in drafter.keys["target_layers"]])


def block_logits(target, drafter, taps, block):
    """Of each row of the block, over the drafter's own vocabulary."""
    keys, t = drafter.keys, target.tensors | drafter.tensors
    is_laguna = keys.get("decoder_arch") == "laguna"
    causal = keys.get("attention.causal", is_laguna)
    if is_laguna:
        norms = t["enc.aux_norm"]
        taps = rms(taps.reshape(-1, *norms.shape), norms).reshape(taps.shape)
    features = rms(taps @ t["fc"].T, t["enc.output_norm"])
    x = t["token_embd"][block]
    for index in range(keys["block_count"]):
        w = drafter.layer(index)
        context = rms(features, w["attn_norm"]) if is_laguna else features
        window = keys.get("attention.sliding_window", 0)
        if window and not keys["attention.sliding_window_pattern"][index]:
            window = 0
        rows = np.vstack([context, rms(x, w["attn_norm"])])
        x = add_mlp(keys, w, x + attention(keys, w, rows, len(taps), window, causal))
    return rms(x, t["output_norm"]) @ t["output"].T


def draft_logits(target, drafter, base, previous):
    """Over the target's vocabulary, for the draft that follows the token `previous`."""
    t, vocabulary = drafter.tensors, len(target.tensors["token_embd"])

    def spread(values):
        if len(values) == vocabulary:
            return values
        whole = np.full(vocabulary, -np.inf)
        whole[t["d2t"]] = values
        return whole

    link = spread(t["markov_w2"] @ t["markov_w1"][previous]) if "markov_w1" in t else 0
    return spread(base) + link
