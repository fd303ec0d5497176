"""Each setting of a model is read, refused by name, or known to change nothing."""

import json

import numpy as np
import pytest
from checkpoints import Checkpoint, floats
from editable import Editable
from hand_made import logits


@pytest.fixture
def refusal(sparkinfer):
    return lambda model: sparkinfer("info", model, "--backend", "cpu", status=1).stderr


@pytest.mark.parametrize(
    "name, key, value",
    [
        ("llama", "attention.sliding_window", 4),
        ("llama", "attention.causal", False),
        ("llama", "attention.scale", 1.0),
        ("llama", "attention.max_alibi_bias", 8.0),
        ("llama", "attention.rope_pattern", [1, 1, 1, 0]),
        ("llama", "embedding_scale", 12.0),
        ("llama", "final_logit_softcapping", 30.0),
        ("llama", "hidden_activation", "gelu"),
        ("llama", "a_setting_of_the_future", 3),
        ("qwen3", "attention.qk_norm", False),
        ("qwen3", "rope.scaling.yarn_log_multiplier", 0.1),
        ("qwen3moe", "expert_weights_scale", 2.5),
        ("qwen3moe", "expert_gating_func", 2),
        ("qwen3moe", "expert_group_count", 5),
        ("qwen35", "ssm.v_head_reordered", False),
        ("qwen35moe", "norm_top_k_prob", False),
        ("laguna", "attention.sink_enabled", True),
        ("laguna", "rope.swa.scaling.factor", 2.0),
        ("laguna", "swiglu_clamp_exp", [0, 7, 7, 7, 7]),
        ("kimi-k3", "attention.indexer.top_k", 16),
    ],
)
def test_an_unread_gguf_key_is_named(refusal, tmp_path, name, key, value):
    model = Editable(name)
    model.keys[key] = value
    assert f"'{name}.{key}' is not supported" in refusal(model.save(tmp_path / "model.gguf"))


@pytest.mark.parametrize("name, head_size", [("llama", 64), ("qwen35moe", 256), ("kimi-k3", 192)])
def test_gguf_values_that_change_nothing_pass(sparkinfer, tmp_path, name, head_size):
    model = Editable(name)
    wanted = model.logits(sparkinfer, tmp_path)
    model.keys |= {
        "attention.sliding_window": model.keys["context_length"],
        "attention.causal": True,
        "attention.scale": head_size**-0.5,
        "attention.rope_pattern": [1, 1, 1, 1],
        "attention.clamp_kqv": 0.0,
        "attention.layer_norm_epsilon": 1e-5,
        "embedding_scale": 1.0,
        "logit_scale": 0.0,
        "final_logit_softcapping": 0.0,
        "expert_group_count": 1,
        "expert_group_used_count": 1,
        "hidden_activation": "silu",
        "rope.scaling.finetuned": True,
        "rope.scaling.original_context_length": 4096,
        "tensor_data_layout": "as published",
    }
    notes = {"general.sampling.top_k": 20, "quantize.imatrix.chunks_count": 9, "uploader.run": 2}
    np.testing.assert_array_equal(model.logits(sparkinfer, tmp_path, general=notes), wanted)


def test_a_gguf_can_leave_its_experts_weights_unnormalised(sparkinfer, tmp_path):
    """One expert then has a weight below 1, where a normalised one has exactly 1."""
    model = Editable("qwen3moe", "top_k=1")
    for name in [name for name in model.tensors if "ffn_gate_inp" in name]:
        model.tensors[name][:] = 0  # Each of the five experts scores a fifth.
    wanted = model.logits(sparkinfer, tmp_path)
    model.keys["norm_top_k_prob"] = False
    for name in [name for name in model.tensors if "ffn_down_exps" in name]:
        model.tensors[name] *= 5
    np.testing.assert_allclose(model.logits(sparkinfer, tmp_path), wanted, atol=5e-3)


@pytest.fixture(scope="module")
def checkpoint():
    return Checkpoint(lambda name: floats, experts="fused", hidden=32, state=32)


@pytest.fixture
def save(checkpoint, tmp_path, monkeypatch):
    def write(form, settings):
        monkeypatch.setattr(checkpoint, "config", checkpoint.config | settings)
        if form == "hfq":
            return checkpoint.save_hfq(tmp_path / "model.hfq", 6)
        return checkpoint.save(tmp_path / "model")

    return write


def test_rotated_weights_are_refused(refusal, save, tmp_path):
    rotation = {"prism.hadamard.block_size": 32, "prism.hadamard.version": 1}
    model = Editable("qwen3").save(tmp_path / "model.gguf", general=rotation)
    assert "rotated basis ('prism.hadamard.version')" in refusal(model)
    folder = save("folder", {})
    (folder / "hadamard_packing.json").write_text("{}")
    assert "hadamard_packing.json' says that the weights are in a rotated" in refusal(folder)


ROPE = {"rope_theta": 1e4, "partial_rotary_factor": 0.25}


@pytest.mark.parametrize(
    "form, settings, key",
    [
        ("folder", {"layer_types": None, "full_attention_interval": 2, "sliding_window": 4}, None),
        ("folder", {"is_causal": False}, None),
        ("folder", {"use_bidirectional_attention": True}, None),
        ("folder", {"attention_multiplier": 1}, None),
        ("folder", {"query_pre_attn_scalar": 144}, None),
        ("folder", {"logits_scaling": 8}, None),
        ("folder", {"attn_logit_softcapping": 50}, None),
        ("folder", {"norm_topk_prob": False}, None),
        ("folder", {"scoring_func": "sigmoid"}, None),
        ("folder", {"no_rope_layers": [1, 0]}, None),
        ("folder", {"output_gate_type": "sigmoid"}, None),
        ("folder", {"position_embedding_type": "alibi"}, None),
        ("folder", {"hidden_act": "gelu_pytorch_tanh"}, None),
        ("folder", {"mlp_type": "relu2"}, None),
        ("folder", {"ffn_type": "geglu"}, None),
        ("folder", {"ffn_config": {"kind": "geglu"}}, None),
        ("folder", {"act_type": "gelu"}, None),
        ("folder", {"layers_block_type": ["mamba", "attention"]}, None),
        ("folder", {"hadamard_config": {"block": 32}}, None),
        ("folder", {"a_setting_of_the_future": 3}, None),
        ("folder", {"rope_parameters": ROPE | {"alpha": 9}}, "rope_parameters.alpha"),
        ("hfq", {"final_logit_softcapping": 30}, None),
        ("hfq", {"embedding_multiplier": 12}, None),
    ],
)
def test_an_unread_config_key_is_named(refusal, save, form, settings, key):
    assert f"'{key or [*settings][-1]}' is not supported" in refusal(save(form, settings))


def test_a_key_beside_the_text_config_is_named(refusal, checkpoint, save):
    folder = save("folder", {})
    outer = {"architectures": checkpoint.config["architectures"], "is_causal": False}
    (folder / "config.json").write_text(json.dumps(outer | {"text_config": checkpoint.config}))
    assert "'is_causal' is not supported" in refusal(folder)


def test_config_values_that_change_nothing_pass(sparkinfer, save, tmp_path):
    wanted = logits(sparkinfer, save("folder", {}), tmp_path / "logits")
    settings = {
        "_name_or_path": "runs/7",
        "attention_dropout": 0.1,
        "attention_multiplier": 128**-0.5,
        "attn_output_gate": True,
        "auto_map": {"AutoModel": "modeling.Model"},
        "embedding_multiplier": 1,
        "final_logit_softcapping": None,
        "initializer_range": 0.02,
        "is_causal": True,
        "mamba_ssm_dtype": "float32",
        "max_window_layers": 28,
        "mlp_layer_types": ["sparse", "sparse"],
        "mlp_only_layers": [],
        "mlp_type": "swiglu",
        "mm_projector_type": "mlp2x_gelu",
        "mtp_num_hidden_layers": 1,
        "norm_topk_prob": True,
        "output_gate_type": "swish",
        "pretraining_tp": 1,
        "rope_interleaved": False,
        "rope_parameters": ROPE | {"mrope_interleaved": True, "mrope_section": [6, 5, 5]},
        "router_aux_loss_coef": 0.001,
        "sliding_window": 4,
        "tuned_by": "a note",
        "unsloth_fixed": True,
        "use_cache": True,
        "use_sliding_window": False,
    }
    actual = logits(sparkinfer, save("folder", settings), tmp_path / "logits")
    np.testing.assert_array_equal(actual, wanted)
