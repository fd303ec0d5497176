"""A mock hub, a cache of its own, and models with random weights to put on the hub."""

import io
import json
import os

import numpy as np
import pytest
import safetensors.numpy
import synth_gguf
import tokenizers
from mock_hub import REPOSITORY, MockHub, content_hash

MIB = 1 << 20
REPO = f"hf:{REPOSITORY}"
GGUF = f"{REPO}/model.gguf"
FOLDER = "models--owner--model"


@pytest.fixture
def weights(tiny_model):
    return tiny_model.read_bytes()


@pytest.fixture
def hub(weights):
    with MockHub({"model.gguf": weights}) as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub"


@pytest.fixture
def environment(hub, tmp_path):
    """None of the user's own settings, so that nothing leaves the machine."""
    ours = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_", "SSL_", "CURL_", "REQUESTS_")
    names = [n for n in os.environ if n.startswith(ours) or n.lower().endswith("_proxy")]
    return dict.fromkeys(names) | {"HOME": tmp_path, "HF_ENDPOINT": hub.url}


@pytest.fixture
def blob(cache, weights):
    return cache / FOLDER / "blobs" / content_hash("model.gguf", weights)


def sharded_folder():
    """A one-layer llama with random weights, a shard for each tensor."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(dict(map(reversed, enumerate(alphabet))), [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": 64,
        "rms_norm_eps": 1e-5,
        "vocab_size": 256,
        "tie_word_embeddings": True,
    }
    shapes = {"embed_tokens": (256, 64), "norm": 64}
    shapes |= {f"layers.0.{name}_layernorm": 64 for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": (64, 64) for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": (64, 64) for name in ("gate", "up", "down")}
    random = np.random.default_rng(1)
    files, index = {}, {}
    for name, shape in shapes.items():
        tensor = f"model.{name}.weight"
        index[tensor] = f"part-{len(index)}.safetensors"
        files[index[tensor]] = safetensors.numpy.save({tensor: random.random(shape, np.float32)})
    return files | {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "chat_template.jinja": b"[{{ messages[0].content }}]",
        "model.safetensors.index.json": json.dumps({"weight_map": index}).encode(),
    }


def gguf(model):
    file = io.BytesIO()
    synth_gguf.write(model, file, 1)
    return file.getvalue()


def tiny(preset="tiny-llama"):
    return synth_gguf.build(synth_gguf.preset(preset, []), None)


def large_gguf(keys, model=None):
    """Bytes after the last tensor stand for more weights."""
    model = model or tiny()
    model.meta |= keys
    return gguf(model).ljust(20 * MIB, b"\0")


def split_gguf(model):
    """As the usual splitter writes it, with no tensors in the first part."""
    tensors, files = model.tensors, {}
    counts = {"split.count": 3, "split.tensors.count": len(tensors)}
    for index, held in enumerate([[], tensors[:5], tensors[5:]]):
        model.meta = ({} if index else model.meta) | counts | {"split.no": index}
        model.tensors = held
        files[f"m-0000{index + 1}-of-00003.gguf"] = gguf(model) + bytes(8 * MIB * bool(index))
    return files
