"""Gemma 3 with random weights, against transformers. Each GPU backend's own file runs it too."""

import json

import gemma3
import numpy as np
import pytest
from backend_checks import check_gemma3, info_of, resident_bytes, row_errors
from gemma3 import CONFIG, HEAD, LIMIT, golden_error, random_tensors, write_model
from hand_made import VOCABULARY, logits, without_none, write_folder, write_gguf
from parts import part

CPU = ("--backend", "cpu")
KEYS = {
    "block_count": gemma3.LAYERS,
    "context_length": 512,
    "vocab_size": VOCABULARY,
    "embedding_length": gemma3.WIDTH,
    "feed_forward_length": gemma3.HIDDEN,
    "attention.head_count": gemma3.HEADS,
    "attention.head_count_kv": gemma3.KV_HEADS,
    "attention.key_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.sliding_window": 11,
    "attention.sliding_window_pattern": 2,
    "rope.freq_base": 500.0,
    "rope.freq_base_swa": 50.0,
    "rope.scaling.type": "linear",
    "rope.scaling.factor": 8.0,
    "final_logit_softcapping": 3.0,
}
AS_TRANSFORMERS_5_SAVES_IT = {
    **dict.fromkeys(["rope_theta", "rope_local_base_freq", "rope_scaling"]),
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "sliding_window_pattern": None,
    "_sliding_window_pattern": 6,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
    "hidden_activation": "gelu_pytorch_tanh",
    "attn_logit_softcapping": None,
    "use_bidirectional_attention": False,
}


def for_gguf(tensors):
    names = {own: name for name, (own, *_) in (gemma3.NORMS | gemma3.MATRICES).items()}
    names |= {"embed_tokens": "token_embd", "model.norm": "output_norm", "layers": "blk"}
    result = {}
    for name, values in tensors.items():
        for own, converted in names.items():
            name = name.replace(own, converted)
        result[name.removeprefix("model.")] = values + (values.ndim == 1)
    return result


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


def test_logits_match_transformers(sparkinfer, tmp_path):
    check_gemma3(sparkinfer, tmp_path, *CPU)


@pytest.mark.parametrize(
    "changed",
    [AS_TRANSFORMERS_5_SAVES_IT, {"layer_types": AS_TRANSFORMERS_5_SAVES_IT["layer_types"]}]
    + [{"hidden_act": "gelu"}],
)
def test_other_spellings_of_the_config(sparkinfer, tmp_path, changed):
    assert golden_error(sparkinfer, write_model(tmp_path / "model", CONFIG | changed)) < LIMIT


@pytest.mark.parametrize(
    "prefix, head",
    [("language_model.model.", "language_model.lm_head"), ("model.language_model.", "lm_head")],
)
def test_the_text_of_a_model_with_a_vision_tower(sparkinfer, tmp_path, prefix, head):
    config = {"architectures": ["Gemma3ForConditionalGeneration"], "text_config": CONFIG}
    config |= {"vision_config": {"patch_size": 14}, "mm_tokens_per_image": 4, "boi_token_index": 9}
    tensors = random_tensors(prefix) | {"vision_tower.norm.weight": np.ones(4, np.float32)}
    assert golden_error(sparkinfer, write_folder(tmp_path / "model", config, tensors)) < LIMIT
    tensors[f"{head}.weight"] = -tensors[f"{prefix}embed_tokens.weight"]
    untied = logits(sparkinfer, write_folder(tmp_path / "model", config, tensors), tmp_path / "out")
    assert row_errors(-untied, np.load(gemma3.GOLDEN)).max() < LIMIT


def test_a_gguf_matches_transformers(sparkinfer, tmp_path):
    tensors = for_gguf(random_tensors())
    # GGUF has no key for the scale of the scores.
    for name in [name for name in tensors if "attn_q_norm" in name]:
        tensors[name] *= (HEAD / CONFIG["query_pre_attn_scalar"]) ** 0.5
    model = write_gguf(tmp_path / "model.gguf", "gemma3", KEYS, tensors)
    assert golden_error(sparkinfer, model) < LIMIT


@pytest.mark.parametrize("layers, divisor", [(7, HEAD), (62, gemma3.WIDTH // gemma3.HEADS)])
def test_what_a_gguf_leaves_out(sparkinfer, tmp_path, layers, divisor):
    keys = KEYS | dict.fromkeys(["attention.sliding_window_pattern", "rope.freq_base_swa"])
    config = CONFIG | {"sliding_window_pattern": 6, "rope_local_base_freq": 1e4}
    config |= {"num_hidden_layers": layers, "query_pre_attn_scalar": divisor}
    keys, tensors = without_none(keys) | {"block_count": layers}, random_tensors(layers=layers)
    gguf = write_gguf(tmp_path / "model.gguf", "gemma3", keys, for_gguf(tensors))
    folder = write_folder(tmp_path / "model", config, tensors)
    actual, expected = (logits(sparkinfer, each, tmp_path / "out") for each in (gguf, folder))
    np.testing.assert_array_equal(actual, expected)


def test_what_a_config_leaves_out(sparkinfer, tmp_path):
    defaults = {"query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4}
    defaults |= {"max_position_embeddings": 131072, "sliding_window": 4096}
    stated, silent = (
        logits(sparkinfer, write_model(tmp_path / "model", CONFIG | each), tmp_path / "out")
        for each in (defaults, dict.fromkeys(defaults))
    )
    np.testing.assert_array_equal(silent, stated)


@pytest.mark.parametrize(
    "changed, words",
    [
        ({"attn_logit_softcapping": 50.0}, "'attn_logit_softcapping' is not supported"),
        ({"use_bidirectional_attention": True}, "'use_bidirectional_attention' is not supported"),
        ({"hidden_activation": "gelu"}, "'gelu' in 'hidden_activation' is not supported"),
        ({"final_logit_softcapping": -1}, "'final_logit_softcapping' is -1"),
        ({"partial_rotary_factor": 0.5}, "RoPE on a part of each head"),
        (
            AS_TRANSFORMERS_5_SAVES_IT | {"rope_scaling": {"rope_type": "linear", "factor": 2}},
            "differs from 'rope_parameters.full_attention.factor'",
        ),
    ],
)
def test_a_bad_setting_is_named(sparkinfer, tmp_path, changed, words):
    model = write_model(tmp_path / "model", CONFIG | changed)
    assert words in sparkinfer("info", model, *CPU, status=1).stderr


@pytest.mark.parametrize("split", ["layers", "tensor"])
def test_a_split_matches_transformers(sparkinfer, tmp_path, split):
    check_gemma3(sparkinfer, tmp_path, *CPU, "--device", "0,0", "--split", split)


@part("slow")
@pytest.mark.parametrize("share", [0, 0.5, 0.9])
def test_offload_matches_transformers(sparkinfer, model, build_dir, share):
    flags = ("--backend", "cuda", "--modules", build_dir / "emulator", "--context", 16)
    most = resident_bytes(sparkinfer, model, *flags)
    least = info_of(sparkinfer, model, "--plan", *flags, "--memory", 1)["needed_bytes"]
    flags += ("--memory", int(least + share * (most - least)))
    assert info_of(sparkinfer, model, *flags)["placement"][-1]["backend"] == "cpu"
    assert golden_error(sparkinfer, model, *flags, "--batch", 7, count=15) < LIMIT


def test_a_saved_chat_goes_on_as_a_fresh_one(sparkinfer, model, tmp_path):
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}:{% endfor %}"
    )

    def answer(texts, *flags):
        roles = ["user", "assistant", "user"]
        messages = [{"role": r, "content": text} for r, text in zip(roles, texts, strict=False)]
        flags += ("--messages", "-", "--temperature", 1, "--seed", 1, "--max-tokens", 12, "--json")
        output = sparkinfer("run", model, *CPU, *flags, stdin=json.dumps(messages)).stdout
        *events, end = map(json.loads, output.splitlines())
        return "".join(event.get("text", "") for event in events), end["reused_tokens"]

    first = "LONGER0THAN0THE0WINDOW"
    reply, _ = answer([first], "--save", tmp_path / "chat")
    fresh, _ = answer([first, reply, "MORE"])
    resumed, reused = answer([first, reply, "MORE"], "--load", tmp_path / "chat")
    assert len(fresh) == 12 and resumed == fresh and reused >= len(first + reply)
