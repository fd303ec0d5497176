"""Inputs beyond each limit of docs/limits.md are refused, by a process whose memory and time are
capped."""

import json
import os
import re
import resource
import shutil
import struct

import pytest
import safetensors
import sparkinfer as binding
from checkpoints import Checkpoint, floats
from conftest import ADDRESS_SPACE, limit_memory
from parts import part
from synth_gguf import gguf_string
from vocabularies import save_folder

MOST_BYTES, MOST_SECONDS = 1 << 30, 20
HUGE = 1 << 29


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))


@pytest.fixture
def refusal(sparkinfer):
    def run(*arguments):
        flags = ["--backend", "cpu", "--threads", 1]
        return sparkinfer(*arguments, *flags, status=1, preexec_fn=cap).stderr

    return run


def write_hollow(path, start):
    """The file is large enough for whatever its start claims."""
    with path.open("wb") as file:
        file.write(start)
        file.truncate(HUGE)
    return path


def gguf(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def half_of_the_file(name):
    return gguf_string(name) + struct.pack("<IQIQ", 1, HUGE // 8, 0, 0)


@pytest.mark.parametrize(
    "start, words",
    [
        (gguf(2**20 + 1, 0), "the tensor count is 1048577, above the limit"),
        (gguf(0, 2**20 + 1), "the key count is 1048577, above the limit"),
        (gguf(0, 1, struct.pack("<Q", 2**16)), "the name length is 65536, above the limit"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IQ", 8, 2**27 + 1)), "string length"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IIQ", 9, 8, 2**22 + 1)), "element count"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IIQ", 9, 9, 1)), "an array of arrays"),
        (gguf(0, 1, gguf_string("split.count") + struct.pack("<II", 4, 2**16)), "0 to 65535"),
        (gguf(2, 0, half_of_the_file("a") + half_of_the_file("b")), "overlap"),
    ],
    ids=["tensors", "keys", "name", "string", "array", "nesting", "shards", "overlap"],
)
def test_gguf(refusal, tmp_path, start, words):
    assert words in refusal("info", write_hollow(tmp_path / "model.gguf", start))


def test_a_gguf_header(refusal, tmp_path):
    path = write_hollow(tmp_path / "model.gguf", gguf(0, 2))
    with path.open("r+b") as file:
        file.seek(len(gguf(0, 2)))
        for key in "ab":
            file.write(gguf_string(key) + struct.pack("<IQ", 8, 2**27))
            file.seek(2**27, os.SEEK_CUR)
    assert "the header is above the limit of 268435456 bytes" in refusal("info", path)


@pytest.fixture(scope="module")
def sound_folder(tmp_path_factory):
    return Checkpoint(lambda _: floats).save(tmp_path_factory.mktemp("sound"))


def test_overlapping_safetensors(refusal, sound_folder, tmp_path):
    record = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    header = json.dumps({"a": record, "b": record}).encode()
    folder = shutil.copytree(sound_folder, tmp_path / "model")
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + bytes(4))
    assert "overlap" in refusal("info", folder)


def test_a_shard_of_many_names_is_read_once(sparkinfer, sound_folder, tmp_path):
    folder = shutil.copytree(sound_folder, tmp_path / "model")
    shard = (folder / "model.safetensors").rename(folder / "shard")
    with safetensors.safe_open(shard, "numpy") as file:
        places = {name: "./" * count + "shard" for count, name in enumerate(file.keys())}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    os.truncate(shard, 64 << 20)
    assert len(places) * (64 << 20) > ADDRESS_SPACE

    sparkinfer("info", folder, "--plan", "--backend", "cpu", preexec_fn=limit_memory)


def test_layers(refusal, sound_folder, tmp_path):
    folder = shutil.copytree(sound_folder, tmp_path / "model")
    config = (folder / "config.json").read_text()
    deep = re.sub(r'"num_hidden_layers": \d+', '"num_hidden_layers": 1025', config)
    (folder / "config.json").write_text(deep)
    assert "is 1025, above the limit of 1024" in refusal("info", folder)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("excess", ["length", "depth", "values"])
def test_json(refusal, sound_folder, tmp_path, name, excess):
    text, words = {
        "length": (b"{" + b" " * 10**8, "above the limit of 100000000"),
        "depth": (b'{"a":' + b"[" * 10**6, "nested more than 64 levels"),
        "values": (b'{"a":[' + b"{}," * 2**22, "more than 4194304 values"),
    }[excess]
    folder = shutil.copytree(sound_folder, tmp_path / "model")
    length = struct.pack("<Q", len(text)) if name.endswith("safetensors") else b""
    (folder / name).write_bytes(length + text)
    message = refusal("info", folder)
    (folder / name).unlink()
    assert name in message and words in message


def replacing(kind, pattern, content="", steps=1):
    step = {"type": "Replace", "pattern": {kind: pattern}, "content": content}
    return {"normalizer": {"type": "Sequence", "normalizers": [step] * steps}}


def adding(spellings):
    return {"added_tokens": [{"id": 2 + i, "content": each} for i, each in enumerate(spellings)]}


TOKENIZERS = {
    "steps": (lambda: replacing("String", "c", steps=65), "over 64"),
    "growth": (lambda: replacing("String", "a", "a" * 1000, steps=5), "grow"),
    "backtracking": (lambda: replacing("Regex", "(a+)+$"), "limit"),
    "backtracking at each match": (lambda: replacing("Regex", "(?:a|a){1,20}[cd]|a"), "limit"),
    "rescanning": (lambda: replacing("Regex", "a*[cd]|a"), "limit"),
    "long token": (lambda: adding(["a" * 1025]), "above the limit of 1024"),
    "many tokens": (lambda: adding(f"{i}{'a' * 1000}" for i in range(5000)), "between them"),
    "fraction": (lambda: {"added_tokens": [{"id": 1e300, "content": "c"}]}, "whole number"),
}


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_tokenizer(refusal, tmp_path, name):
    make, words = TOKENIZERS[name]
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}
    folder = save_folder(tmp_path / "model", {"model": model, **make()})
    length = 10**6 if name == "rescanning" else 60  # short runs may be rescanned
    (tmp_path / "text").write_text("a" * length + "b")
    assert words in refusal("tokenize", folder, "--file", tmp_path / "text")


def test_an_end_token_beyond_32_bits(refusal, tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": []}
    folder = save_folder(tmp_path / "model", {"model": model}, config={"eos_token_id": 2**32})
    assert "eos_token_id" in refusal("tokenize", folder, "--file", folder / "config.json")


@part("slow")
def test_a_text_beyond_a_gibibyte(tiny_model):
    with (
        binding.Model(tiny_model, vocabulary_only=True) as model,
        pytest.raises(binding.InvalidArgumentError, match="at most 1073741824"),
    ):
        model.tokenize("a" * (2**30 + 1))


@pytest.mark.parametrize(
    "template, words",
    [
        ("x" * (2**20 + 1), "the limit is 1048576"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "too many steps",
        ),
        ("{% for a in range(99999) %}{{ 'x' * 9999 }}{% endfor %}", "grew past 64 MiB"),
        ("{{ [1] * 2**40 }}", "grew past"),
        ("{% include '/etc/passwd' %}", "include"),
        ("{{ messages.__class__.__init__.__globals__.os.environ }}", "no attribute '__class__'"),
    ],
    ids=["source", "steps", "output", "items", "files", "environment"],
)
def test_a_template(refusal, tiny_model, tmp_path, template, words):
    (tmp_path / "template").write_text(template)
    (tmp_path / "messages").write_text('[{"role": "user", "content": "a"}]')
    files = ["--template", tmp_path / "template", "--messages", tmp_path / "messages"]
    assert words in refusal("prompt", tiny_model, *files)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: {"description": "x" * (4 << 20)}, "4 MiB"),
        (lambda: {"const": "x" * 600_000}, "too large"),
        (
            lambda: {
                "allOf": [{"anyOf": [{"required": [f"{i}{c}"]} for c in "ab"]} for i in range(40)]
            },
            "too complex",
        ),
    ],
    ids=["size", "states", "combinations"],
)
def test_a_schema(refusal, tiny_model, tmp_path, make, words):
    (tmp_path / "schema").write_text(json.dumps(make()))
    assert words in refusal("run", tiny_model, "--prompt", "a", "--schema", tmp_path / "schema")
