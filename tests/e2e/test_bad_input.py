"""Bad input exits 1 with a message that names the cause, and without a large allocation."""

import json
import re
import resource
import signal
import struct

import pytest
from conftest import TEMPLATE, limit_memory


@pytest.fixture
def refusal(sparkinfer):
    def run(*args, **options):
        result = sparkinfer(*args, status=1, **options)
        assert result.stdout == ""
        return result.stderr

    return run


def patch_after(data, marker, skip, layout, value):
    at = data.index(marker) + len(marker) + skip
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


TENSOR = b"blk.1.ffn_up.weight"  # followed by its rank, two sizes and its type
DAMAGE = {
    "empty": (lambda data: b"", "empty"),
    "cut in the header": (lambda data: data[:3000], "cut off"),
    "cut in the weights": (lambda data: data[:-5000], "cut off"),
    "web page": (lambda data: b"<!DOCTYPE html>\n<html><body>Sign in</body></html>", "web page"),
    "LFS pointer": (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "tensor count": (lambda data: patch_after(data, b"GGUF", 4, "<Q", 1 << 60), str(1 << 60)),
    "key count": (lambda data: patch_after(data, b"GGUF", 12, "<Q", 1 << 40), str(1 << 40)),
    "token count": (
        lambda data: patch_after(data, b"tokenizer.ggml.tokens", 8, "<Q", 1 << 33),
        "tokenizer.ggml.tokens",
    ),
    "layer count": (
        lambda data: patch_after(data, b"llama.block_count", 4, "<I", 4_000_000_000),
        "block_count",
    ),
    "missing tensor": (lambda data: data.replace(TENSOR, TENSOR.upper()), TENSOR.decode()),
    "misshapen tensor": (lambda data: patch_after(data, TENSOR, 12, "<Q", 256), TENSOR.decode()),
    "unknown type": (lambda data: patch_after(data, TENSOR, 20, "<I", 999), "type 999"),
    "unknown architecture": (lambda data: data.replace(b"llama", b"okapi"), "okapi"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_model(refusal, tiny_model, tmp_path, name):
    damage, words = DAMAGE[name]
    (tmp_path / "m.gguf").write_bytes(damage(tiny_model.read_bytes()))
    flags = ["--prompt", "Hello", "--backend", "cpu", "--threads", 1]
    assert words in refusal("run", "m.gguf", *flags, cwd=tmp_path, preexec_fn=limit_memory)


def test_missing_files_are_named(refusal, tiny_model, tmp_path):
    absent = tmp_path / "absent"
    assert str(absent) in refusal("info", absent)
    assert str(absent) in refusal("tokenize", tiny_model, "--file", absent)
    assert str(absent) in refusal("run", tiny_model, "--messages", absent)
    assert "directory" in refusal("tokenize", tiny_model, "--file", tmp_path)
    assert "config.json" in refusal("info", tmp_path)


def test_invalid_utf8(refusal, tiny_model):
    assert "UTF-8" in refusal("tokenize", tiny_model, "--file", "-", stdin=b"caf\xe9 au lait")
    assert "UTF-8" in refusal("run", tiny_model, "--prompt", "caf\udce9")


@pytest.mark.parametrize(
    ("text", "words"), [('[{"role": "user"', "JSON"), ("[]", "message"), ('[{"a": 1}]', "role")]
)
def test_bad_messages(refusal, tiny_model, text, words):
    assert words in refusal("run", tiny_model, "--messages", "-", stdin=text)


@pytest.mark.parametrize("command", [["run", "--prompt", "a"], ["bench", "--prompt", "0"]])
@pytest.mark.parametrize(
    ("text", "words"), [('{\n"type": }', "line 2"), ('{"contains": {}}', '"contains" at #')]
)
def test_a_bad_schema(refusal, tiny_model, command, text, words):
    assert words in refusal(*command, tiny_model, "--schema", "-", stdin=text)


def test_a_bias_or_a_tool_that_does_not_exist(refusal, tiny_model):
    assert "512" in refusal("run", tiny_model, "--prompt", "a", "--logit-bias", "512=1")
    flags = ["--prompt", "a", "--tools", "-", "--tool", "absent", "--template", TEMPLATE]
    tools = '[{"type": "function", "function": {"name": "f"}}]'
    assert "absent" in refusal("run", tiny_model, *flags, stdin=tools)


def test_a_prompt_longer_than_the_context(refusal, tiny_model):
    message = refusal("run", tiny_model, "--raw", "--prompt", "#" * 300, "--context", 64)
    assert {"300", "64"} <= set(re.findall(r"\d+", message))


def test_a_template_that_raises(refusal, tiny_model):
    template = "{{ raise_exception('Roles must alternate!') }}"
    message = refusal("prompt", tiny_model, "--prompt", "a", "--template", "-", stdin=template)
    assert "Roles must alternate!" in message


def test_too_little_memory(refusal, tiny_model):
    assert "too little memory" in refusal("run", tiny_model, "--prompt", "a", "--memory", "100K")


def test_a_path_both_enabled_and_disabled(refusal, tiny_model):
    flags = ["--enable", "epilogue_q8", "--disable", "epilogue_q8"]
    assert "epilogue_q8" in refusal("info", tiny_model, *flags)


@pytest.mark.parametrize(
    ("ids", "words"),
    [
        ("", "no token ids"),
        ("1 2\n3 four", "line 2: not a token id: four"),
        ("1 -2", "-2"),
        ("1.5", "1.5"),
        ("99999999999", "99999999999"),
        ("1 2 512", "token 512 at index 2 is outside the vocabulary of 512"),
        ("1 " * 9, "needs 9 tokens of context, but --context is 8"),
    ],
)
def test_bad_token_ids_leave_the_old_output(refusal, tiny_model, tmp_path, ids, words):
    out = tmp_path / "out"
    out.write_text("earlier work")
    flags = ["--tokens", "-", "--out", out, "--batch", 1, "--context", 8]
    assert words in refusal("logits", tiny_model, *flags, stdin=ids)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]


def test_an_output_behind_a_link_is_replaced_only_when_whole(sparkinfer, tiny_model, tmp_path):
    def small_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    file, link = tmp_path / "file", tmp_path / "link"
    file.write_text("earlier work")
    link.symlink_to(file)
    command = ["logits", tiny_model, "--tokens", "-", "--out", link, "--backend", "cpu"]
    sparkinfer(*command, stdin="1", status=1, preexec_fn=small_files)
    assert file.read_text() == "earlier work"
    sparkinfer(*command, stdin="1")
    assert link.is_symlink() and file.stat().st_size > 100


def test_a_full_disk(refusal, tiny_model):
    flags = ["--tokens", "-", "--out", "/dev/full"]
    assert "No space" in refusal("logits", tiny_model, *flags, stdin="1")


@pytest.mark.parametrize("hidden", ["device", "module"])
def test_without_cuda(sparkinfer, refusal, tiny_model, tmp_path, hidden):
    flags = ["--modules", tmp_path] if hidden == "module" else []
    env = {"CUDA_VISIBLE_DEVICES": ""}
    devices = json.loads(sparkinfer("devices", "--json", *flags, env=env).stdout)
    (reason,) = (d["reason"] for d in devices if d["backend"] == "cuda" and not d["available"])
    assert reason and reason in sparkinfer("devices", *flags, env=env).stdout
    assert reason in refusal("info", tiny_model, "--backend", "cuda", *flags, env=env)
    info = json.loads(sparkinfer("info", tiny_model, "--json", *flags, env=env).stdout)
    assert info["backend"] == "cpu"


@pytest.mark.parametrize("character", ["a", " ", "\n", "é"])
def test_a_mebibyte_of_one_character_tokenizes(sparkinfer, tiny_model, character):
    text = character * ((1 << 20) // len(character.encode()))
    ids = sparkinfer("tokenize", tiny_model, "--file", "-", stdin=text).stdout.split()
    assert len(ids) >= 1 << 18 and len(set(ids)) <= 2
