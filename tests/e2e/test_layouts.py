"""The ways in which converters store one model in GGUF all give its logits, with random weights."""

import math

import numpy as np
import pytest
import synth_gguf
from editable import Editable


def merge_delta_inputs(model):
    model.join("attn_qkv_gate", "attn_qkv", "attn_gate")
    model.join("ssm_beta_alpha", "ssm_beta", "ssm_alpha")


def fuse_attention(model):
    model.join("attn_qkv", "attn_q", "attn_k", "attn_v")


def fuse_experts(model):
    model.join("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")


def keep_scales_apart(model):
    for name in [n for n in model.tensors if n.endswith(("_gate.weight", "_down_exps.weight"))]:
        values = model.tensors[name]
        scales = 2 ** np.arange(1, 1 + math.prod(values.shape[:-2]), dtype=np.float32)
        model.tensors[name] = values / scales.reshape(*values.shape[:-2], 1, 1)
        model.tensors[name.replace(".weight", ".scale")] = scales


def merge_with_a_scale(model):
    merge_delta_inputs(model)
    keep_scales_apart(model)


def join_latent_projections(model):
    keys, values = (model.tensors.pop(f"blk.3.attn_{part}_b.weight") for part in "kv")
    joined = np.concatenate([keys.transpose(0, 2, 1), values], 1)
    model.tensors["blk.3.attn_kv_b.weight"] = joined.reshape(-1, joined.shape[-1])


def list_sizes_by_layer(model):
    for key in ("expert_feed_forward_length", "expert_used_count", "attention.head_count"):
        model.keys[key] = [model.keys[key]] * model.keys["block_count"]


def omit_expert_sizes(model):
    del model.keys["expert_feed_forward_length"]
    if "expert_shared_feed_forward_length" in model.keys:
        model.keys["expert_shared_feed_forward_length"] = 0


def add_a_ranking_head(model):
    model.tensors["cls.output.weight"] = np.ones((2, 96), np.float32)
    model.keys["pooling_type"] = 4


def list_sliding_layers(model):
    model.keys["attention.sliding_window_pattern"] = [0, 1, 1, 1, 0]


def as_ollamas_qwen35(model):
    model.rename("ssm_dt.bias", "ssm_dt")
    for name in ("mtp.fc.weight", "mtp.layers.0.attn_q.weight", "v.blk.0.attn_q.weight"):
        model.tensors[name] = np.ones((8, 8), np.float32)
    model.keys |= {
        "attention.head_count_kv": [0, 0, 0, 1],
        "rope.dimension_sections": [11, 11, 10],
        "rope.mrope_section": [11, 11, 10],
        "mrope_sections": [11, 11, 10],
        "rope.mrope_interleaved": True,
        "ssm.v_head_reordered": True,
        "norm_top_k_prob": True,
        "vision.block_count": 27,
        "image_token_id": 9,
        "vision_start_token_id": 8,
    }


def as_ollamas_laguna(model):
    model.rename("attn_gate", "attn_g")
    keys = model.keys
    for name in ("freq_base", "dimension_count"):
        keys[f"rope.swa.{name}"] = keys.pop(f"rope.{name}_swa")
    for name in ("beta_fast", "beta_slow"):
        keys[f"rope.scaling.{name}"] = keys.pop(f"rope.scaling.yarn_{name}")
    keys |= {
        "attention.layer_types": [0, 1, 1, 1, 0],
        "attention.sliding_window_pattern": [0, 1, 1, 1, 0],
        "attention.sink_enabled": False,
        "attention.gating_type": 1,
        "attention.qk_norm": True,
        "expert_shared_count": 1,
        "decoder_sparse_step": 1,
        "dense_layers": [0],
        "rope.scaling.attn_factor": 1 + 0.1 * math.log(keys["rope.scaling.factor"]),
        "rope.partial_rotary_factor": 0.5,
        "rope.swa.partial_rotary_factor": 1.0,
        "rope.swa.scaling.type": "default",
        "rope.swa.scaling.factor": 1.0,
    }


LAYOUTS = {
    merge_delta_inputs: ["qwen35", "qwen35moe"],
    merge_with_a_scale: ["qwen35"],
    fuse_attention: ["llama", "qwen3", "qwen35", "qwen35moe", "laguna", "kimi-k3"],
    fuse_experts: ["qwen3moe", "qwen35moe", "laguna", "kimi-k3"],
    keep_scales_apart: ["llama", "qwen3moe"],
    join_latent_projections: ["kimi-k3"],
    list_sizes_by_layer: ["qwen3moe", "kimi-k3"],
    omit_expert_sizes: ["qwen3moe", "qwen35moe"],
    add_a_ranking_head: ["qwen3"],
    list_sliding_layers: ["laguna"],
    as_ollamas_qwen35: ["qwen35", "qwen35moe"],
    as_ollamas_laguna: ["laguna"],
}


@pytest.mark.parametrize("change, name", [(c, n) for c, names in LAYOUTS.items() for n in names])
def test_a_layout_gives_the_same_logits(sparkinfer, tmp_path, change, name):
    model = Editable(name)
    if name == "laguna":  # The defaults would hide a key that is not read.
        model.keys |= {"rope.scaling.yarn_beta_fast": 64.0, "rope.scaling.yarn_beta_slow": 2.0}
    wanted = model.logits(sparkinfer, tmp_path)
    change(model)
    np.testing.assert_array_equal(model.logits(sparkinfer, tmp_path), wanted)


def test_version_2_gives_the_same_logits(sparkinfer, tmp_path):
    model = Editable("llama")
    old, new = (model.logits(sparkinfer, tmp_path, version=version) for version in (2, 3))
    np.testing.assert_array_equal(old, new)


def test_a_merged_matrix_that_does_not_fit_is_named(sparkinfer, tmp_path):
    def refusal():
        path = model.save(tmp_path / "model.gguf")
        return sparkinfer("info", path, "--backend", "cpu", status=1).stderr

    model, name = Editable("qwen35"), "blk.0.ssm_beta_alpha.weight"
    merge_delta_inputs(model)
    model.tensors["blk.0.ssm_beta.weight"] = model.tensors[name][:3]
    assert f"'{name}' repeats 'blk.0.ssm_beta.weight'" in refusal()
    del model.tensors["blk.0.ssm_beta.weight"]
    model.tensors[name] = model.tensors[name][:5]
    assert f"'{name}' does not have the shape" in refusal()


def test_an_error_spells_a_key_as_the_file_does(sparkinfer, tmp_path):
    model = Editable("laguna")
    as_ollamas_laguna(model)
    model.keys["rope.swa.freq_base"] = -1.0
    result = sparkinfer("info", model.save(tmp_path / "model.gguf"), "--backend", "cpu", status=1)
    assert "'laguna.rope.swa.freq_base' is -1" in result.stderr


def test_a_reply_ends_at_each_token_of_ollamas_list(sparkinfer, tmp_path):
    def reply():
        with open(tmp_path / "model.gguf", "wb") as out:
            synth_gguf.write(model, out, 1)
        flags = ["--prompt", "a", "--max-tokens", 3, "--logit-bias=120=100", "--backend", "cpu"]
        return sparkinfer("run", tmp_path / "model.gguf", *flags).stdout.strip()

    model = synth_gguf.build(synth_gguf.preset("tiny-llama", ["layers=1"]), "F32")
    assert reply() == "xxx"
    model.meta["tokenizer.ggml.eos_token_ids"] = np.array([511, ord("x")], np.int32)
    assert reply() == ""
