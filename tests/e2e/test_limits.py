"""Inputs beyond each limit of docs/limits.md are refused, by a process whose memory and time are
capped. A model whose files were copied does not need them again."""

import json
import resource
import shutil
import struct

import pytest
import sparkinfer as binding
from checkpoints import Checkpoint, floats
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


@pytest.mark.parametrize(
    "start, words",
    [
        (gguf(2**20 + 1, 0), "the tensor count is 1048577, above the limit"),
        (gguf(0, 2**20 + 1), "the key count is 1048577, above the limit"),
        (gguf(0, 1, struct.pack("<Q", 2**16)), "the name length is 65536, above the limit"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IQ", 8, 2**27 + 1)), "string length"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IIQ", 9, 8, 2**22 + 1)), "element count"),
        (gguf(0, 1, gguf_string("k") + struct.pack("<IIQ", 9, 9, 1)), "an array of arrays"),
    ],
    ids=["tensors", "keys", "name", "string", "array", "nesting"],
)
def test_gguf(refusal, tmp_path, start, words):
    assert words in refusal("info", write_hollow(tmp_path / "model.gguf", start))


@pytest.fixture(scope="module")
def sound_folder(tmp_path_factory):
    return Checkpoint(lambda _: floats).save(tmp_path_factory.mktemp("sound"))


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


@pytest.mark.parametrize(
    "steps, words",
    [
        ([{"pattern": {"String": "a"}, "content": "a" * 1000}] * 5, "grow"),
        ([{"pattern": {"Regex": "(a+)+$"}, "content": ""}], "limit"),
    ],
    ids=["growth", "backtracking"],
)
def test_a_tokenizer(refusal, tmp_path, steps, words):
    normalizer = {"type": "Sequence", "normalizers": [{"type": "Replace"} | step for step in steps]}
    model = {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []}
    folder = save_folder(tmp_path / "model", {"model": model, "normalizer": normalizer})
    (tmp_path / "text").write_text("a" * 60 + "b")
    assert words in refusal("tokenize", folder, "--file", tmp_path / "text")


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
        ("{{ messages.__class__.__init__.__globals__.os.environ }}", "__"),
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
            "too",
        ),
    ],
    ids=["size", "states", "combinations"],
)
def test_a_schema(refusal, tiny_model, tmp_path, make, words):
    (tmp_path / "schema").write_text(json.dumps(make()))
    assert words in refusal("run", tiny_model, "--prompt", "a", "--schema", tmp_path / "schema")


@pytest.mark.parametrize("kind", ["gguf", "folder", "hfq"])
def test_a_copied_model_outlives_its_files(tiny_model, sound_folder, tmp_path, kind):
    if kind == "folder":
        path = shutil.copytree(sound_folder, tmp_path / "model")
    elif kind == "hfq":
        path = Checkpoint(lambda _: floats).save_hfq(tmp_path / "model")
    else:
        path = shutil.copy(tiny_model, tmp_path)
    with binding.Model(path, backend="cpu") as model, model.context() as context:
        expected = context.eval([1, 2, 3])
    with binding.Model(path, backend="cpu", file_access="copy") as model:
        for file in filter(lambda each: each.is_file(), tmp_path.rglob("*")):
            file.write_bytes(b"")
        with model.context() as context:
            assert (context.eval([1, 2, 3]) == expected).all()
