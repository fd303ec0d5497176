"""Fails each allocation, file call and device call of a load, chat, save and unload in turn.

CI takes a sample of each sweep, spread evenly over it.
"""

import os
import re
import subprocess

import pytest
from backend_checks import sized
from fuzz.make_seeds import DRAFTING, ROUTED_HYBRID, gguf_bytes
from hand_made import VOCABULARY, Tensors, write_folder
from parts import part
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from vocabularies import save_folder


@pytest.fixture
def hybrid(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(gguf_bytes(*ROUTED_HYBRID))
    return path


@pytest.fixture
def drafting(tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(gguf_bytes(*DRAFTING))
    return path


@pytest.fixture
def dense(synth):
    sizes = sized(layers=2, vocab=300, embd=32, ff=64, heads=2, kv_heads=2, head_dim=32)
    return synth("tiny-llama", "--type", "F16", *sizes)


@pytest.fixture
def routed(synth):
    return synth(
        "tiny-qwen3moe", *sized(layers=1, vocab=300, heads=1, kv_heads=1, experts=8, top_k=1)
    )


@pytest.fixture
def folder(tmp_path):
    tensors, width, vocabulary = Tensors(), 32, 256 + VOCABULARY
    for name in ["model.embed_tokens", "lm_head"]:
        tensors.matrix(name, vocabulary, width)
    for name in ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]:
        tensors.norm(f"model.{name}", width)
    for name in "qkvo":
        tensors.matrix(f"model.layers.0.self_attn.{name}_proj", width, width)
    tensors.feed_forward("model.layers.0.mlp.{}_proj", width, width)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": vocabulary,
        "hidden_size": width,
        "intermediate_size": width,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_theta": 1e4},
    }
    path = write_folder(tmp_path / "model", config, tensors)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.NFC(), pre_tokenizers.ByteLevel()
    return save_folder(path, tokenizer)


@pytest.mark.parametrize(
    "most_calls",
    [pytest.param("150", marks=part("slow")), pytest.param("all", marks=part("faults"))],
)
@pytest.mark.parametrize(
    "model, kind, duration, place",
    [
        ("hybrid", "memory", "once", "cpu"),
        ("drafting", "memory", "once", "mtp"),
        ("folder", "memory", "once", "cpu"),
        ("folder", "memory", "lasting", "cpu"),
        ("folder", "file", "once", "cpu"),
        ("hybrid", "file", "lasting", "cpu"),
        ("dense", "memory", "lasting", "layers"),
        ("dense", "memory", "once", "ranks"),
        ("routed", "memory", "once", "gpu"),
        ("routed", "device", "once", "gpu"),
        ("routed", "device", "lasting", "gpu"),
        ("routed", "device", "once", "offload"),
        ("routed", "memory", "once", "vulkan"),
        ("routed", "device", "once", "vulkan"),
        ("routed", "device", "lasting", "vulkan_offload"),
        ("routed", "file", "once", "vulkan"),
    ],
)
def test_a_fault_is_a_status_and_leaves_nothing_behind(
    request, build_dir, tmp_path, model, kind, duration, place, most_calls
):
    chat = tmp_path / "saved" / "chat"
    chat.parent.mkdir()
    idle = build_dir / "tests" / "faults" / "idle"
    cuda, vulkan = idle / "libsparkinfer-cuda.so", build_dir / "lib" / "libsparkinfer-vulkan.so"
    if "vulkan" in place and not vulkan.exists():
        pytest.skip("this build has no Vulkan module")
    modules = {"gpu": [cuda], "offload": [cuda, "offload"]}
    modules |= {"vulkan": [vulkan], "vulkan_offload": [vulkan, "offload"]}
    command = [build_dir / "bin" / "test_faults", request.getfixturevalue(model), chat]
    command += [most_calls, kind, duration, *modules.get(place, [place])]
    env = os.environ | {"LD_LIBRARY_PATH": str(idle)}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    failed, reported = map(
        int, re.search(r"(\d+) calls failed, (\d+) reported", result.stdout).groups()
    )
    # A few calls have a second way, as a sort has without its buffer.
    assert failed > 10 and reported > 0.8 * failed
