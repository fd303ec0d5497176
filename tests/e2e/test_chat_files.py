"""Saved chats, through `run --load` and `--save`, so that each turn is a new process.

The models have random weights.
"""

import json
import resource
import shutil
import signal
import stat
import struct
from dataclasses import dataclass

import numpy as np
import pytest
import synth_gguf
from backend_checks import SMALL_PRESETS, sized
from chat_file_format import read_sections, write_sections
from conftest import TEMPLATE, limit_memory
from editable import Editable
from parts import part
from test_gpu import target  # noqa: F401
from test_vulkan import lavapipe  # noqa: F401
from xxhash import xxh3_64_intdigest

FILES = TEMPLATE.parent
GENERATION_PROMPT = "<|im_start|>assistant\n<think>\n"
# With float weights, a reply does not hinge on how a prompt was cut into passes.
HYBRID = ["tiny-qwen35", "--type", "F32", *sized(layers=4, embd=64, ff=64, state=16)]
HYBRID += sized(heads=1, kv_heads=1, head_dim=64, k_heads=1, v_heads=2)
TWO_HEADS = ["tiny-qwen35", "--type", "F32", *sized(layers=4, embd=64, ff=64, state=32)]
TWO_HEADS += sized(heads=2, kv_heads=2, head_dim=64, k_heads=2, v_heads=2)
DENSE = ["tiny-llama", "--type", "F32", *sized(layers=1, heads=2, kv_heads=1)]
GPU_HYBRID = ["tiny-qwen35", "--type", "F32", *sized(layers=4, embd=64, ff=64)]
GPU_HYBRID += sized(heads=2, kv_heads=2, head_dim=64, k_heads=1, v_heads=1)
WINDOWS = ["tiny-laguna", "--type", "F32", *sized(layers=2, embd=64, ff=64, expert_ff=32)]
CPU = ["--backend", "cpu", "--threads", 1]
# The files that release 0.1.0 saved, each with its model and the flags that its state depends on.
VERSION_1 = {
    "cpu": (HYBRID, []),
    "cpu-windows": (WINDOWS, []),
    "layers": (TWO_HEADS, []),
    "tensor": (TWO_HEADS, []),
    "cuda": (DENSE, []),
    "cuda-hybrid": (GPU_HYBRID, []),
    "cuda-windows": (WINDOWS, ["--kv", "q8"]),
    "vulkan": (TWO_HEADS, []),
    "vulkan-and-cpu": (TWO_HEADS, []),
    "vulkan-windows": (WINDOWS, ["--kv", "q8"]),
}


@dataclass
class Reply:
    text: str
    history: int  # the prompt's tokens before its generation prompt
    reused: int


def user(text):
    return {"role": "user", "content": text}


def assistant(reply):
    return {"role": "assistant", "reasoning_content": reply.text, "content": reply.text}


@pytest.fixture(scope="module")
def model(synth):
    return synth(*HYBRID)


@pytest.fixture(scope="module")
def answer(sparkinfer, model):
    raw = ["--raw", "--prompt", GENERATION_PROMPT, "--ids"]
    opening = len(sparkinfer("prompt", model, *raw).stdout.split())

    def run(messages, *flags, model=model, template=TEMPLATE, device=CPU, env=None):
        flags = ["--template", template, "--seed", 1, "--max-tokens", 6, "--json", *device, *flags]
        output = sparkinfer(
            "run", model, "--messages", "-", *flags, stdin=json.dumps(messages), env=env
        )
        *events, end = map(json.loads, output.stdout.split("\n")[:-1])
        text = "".join(event.get("text", "") for event in events)
        return Reply(text, end["prompt_tokens"] - opening, end["reused_tokens"])

    return run


@pytest.fixture
def saved(answer, tmp_path):
    """A file of one turn."""
    answer([user("one")], "--save", tmp_path / "saved")
    return tmp_path / "saved"


@pytest.fixture
def load(sparkinfer, model):
    def run(path, *flags, model=model, status=1):
        flags = ["--prompt", "two", "--max-tokens", 1, "--load", path, *CPU, *flags]
        return sparkinfer("run", model, *flags, status=status, preexec_fn=limit_memory).stderr

    return run


@pytest.mark.parametrize("publisher", [None, "Qwen3.5-4B.jinja"])
def test_twenty_turns_each_process_the_last_exchange(answer, tmp_path, request, publisher):
    template = request.getfixturevalue("public") / publisher if publisher else TEMPLATE
    path = tmp_path / "chat"

    def reopen(messages, after, *flags):
        reply = answer(messages, "--load", path, *flags, template=template)
        assert reply.reused >= after.history
        return reply

    messages = [user("0")]
    turns = [answer(messages, "--save", path, template=template)]
    for turn in range(1, 20):
        messages += [assistant(turns[-1]), user(str(turn))]
        turns.append(reopen(messages, turns[-1], "--save", path))
    assert len({turn.text for turn in turns}) == 20
    assert reopen(messages, turns[-1]).text == turns[-1].text

    rounds, reply = list(messages), turns[-1]
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    for result in "abc":
        rounds += [{**assistant(reply), "tool_calls": [call]}, {"role": "tool", "content": result}]
        reply = reopen(rounds, reply, "--save", path)
    for branch, after in [
        (messages, turns[-1]),
        ([*messages[:-1], user("edit")], turns[-2]),
        ([*rounds, assistant(reply), user("next")], turns[-1]),
    ]:
        assert reopen(branch, after).text == answer(branch, template=template).text


@pytest.mark.parametrize("preset", ["tiny-laguna", "tiny-kimi-k3"])
def test_windows_and_channel_states_return_to_checkpoints(answer, synth, tmp_path, preset):
    model = synth(preset, "--type", "F32", *sized(layers=4, embd=64, ff=64, expert_ff=32))
    path = tmp_path / "chat"
    messages = [user("a long first message " * 20)]
    first = answer(messages, "--save", path, model=model)
    messages += [assistant(first), user("two " * 60)]
    second = answer(messages, "--load", path, "--save", path, model=model)
    assert second.reused == first.history
    for branch, after in [
        ([*messages, assistant(second), user("three")], second),
        ([*messages[:-1], user("edit")], first),
    ]:
        reply = answer(branch, "--load", path, model=model)
        assert reply.reused == after.history
        assert reply.text == answer(branch, model=model).text


def check_version_1(answer, name, **where):
    path = FILES / name
    messages = json.loads(read_sections(path.read_bytes())[0]["content"])
    assert [message["content"] for message in messages[::2]] == ["one", "two é"]
    for branch in ([*messages, user("three")], [*messages[:2], user("edit")]):
        reply = answer(branch, "--load", path, **where)
        assert reply.reused >= answer(branch[:-2], **where).history > 0
        assert reply.text == answer(branch, **where).text


@pytest.mark.parametrize("name", VERSION_1)
def test_a_file_of_version_1_opens_on_the_cpu_whatever_saved_it(answer, synth, name):
    preset, flags = VERSION_1[name]
    check_version_1(answer, f"version-1-{name}.chat", model=synth(*preset), device=[*CPU, *flags])


def test_a_cuda_file_of_version_1_opens(answer, synth, target):  # noqa: F811
    check_version_1(answer, "version-1-cuda.chat", model=synth(*DENSE), device=target.flags)


@part("slow")
def test_a_vulkan_file_of_version_1_opens(answer, synth, lavapipe):  # noqa: F811
    where = {"model": synth(*TWO_HEADS), "device": ["--backend", "vulkan"], "env": lavapipe()}
    check_version_1(answer, "version-1-vulkan.chat", **where)


@pytest.mark.parametrize("split", ["layers", "tensor"])
def test_a_divided_file_of_version_1_opens_so_divided(answer, synth, split):
    name, model = f"version-1-{split}.chat", synth(*TWO_HEADS)
    check_version_1(answer, name, model=model, device=[*CPU, "--device", "0,0", "--split", split])


def check_exchange_with_the_cpu(answer, path, model, *flags, **where):
    """A state goes each way, and the reply that follows is the one that the CPU gives alone."""
    first, both = [user("one " * 15)], ["--temperature", 1, *flags]
    expected = answer(first, *both, model=model)
    for saver, loader in [({}, where), (where, {})]:
        answer(first, "--save", path, *both, model=model, **saver)
        assert answer(first, "--load", path, *both, model=model, **loader) == Reply(
            expected.text, expected.history, expected.history
        )


@pytest.mark.parametrize("split", ["layers", "tensor"])
def test_a_file_opens_under_another_split(answer, synth, tmp_path, split):
    device = [*CPU, "--device", "0,0", "--split", split]
    check_exchange_with_the_cpu(answer, tmp_path / "chat", synth(*TWO_HEADS), device=device)


@pytest.mark.parametrize("family, split", [("lfm2", "tensor"), ("nemotron", "layers")])
def test_plain_recurrences_open_under_another_split(answer, synth, tmp_path, family, split):
    model = synth(*SMALL_PRESETS[family], "--type", "F32", *sized(kv_heads=2))
    device = [*CPU, "--device", "0,0", "--split", split]
    check_exchange_with_the_cpu(answer, tmp_path / "chat", model, device=device)


@part("slow")
@pytest.mark.parametrize(
    ("preset", "kv"),
    [
        ([*GPU_HYBRID, *sized(k_heads=2, v_heads=4)], "f16"),
        (WINDOWS, "q8"),
        pytest.param([*SMALL_PRESETS["nemotron"], "--type", "F32"], "f16", marks=part("vulkan")),
        pytest.param([*SMALL_PRESETS["gemma4"], "--type", "F32"], "f16", marks=part("vulkan")),
    ],
)
def test_a_file_opens_on_another_backend(answer, synth, tmp_path, target, lavapipe, preset, kv):  # noqa: F811
    for where in [{"device": target.flags}, {"device": ["--backend", "vulkan"], "env": lavapipe()}]:
        check_exchange_with_the_cpu(answer, tmp_path / "chat", synth(*preset), "--kv", kv, **where)


def test_a_reply_comes_from_the_saved_checkpoint(answer, saved):
    """Otherwise the equal replies above would show nothing."""
    expected = answer([user("one")], "--load", saved).text
    sections = read_sections(saved.read_bytes())
    sections[-1]["content"] = bytes(len(sections[-1]["content"]))
    saved.write_bytes(write_sections(sections))
    assert answer([user("one")], "--load", saved).text != expected


def test_the_file_is_as_documented(sparkinfer, model, saved):
    sections = read_sections(saved.read_bytes())
    assert [s["tag"] for s in sections] == [b"MSGS", b"ORIG", b"TOKS", b"STAT", b"CKPT"]
    messages, origin, tokens, state, checkpoint = (section["content"] for section in sections)
    assert [message["role"] for message in json.loads(messages)] == ["user", "assistant"]
    assert origin.startswith(struct.pack("<II3sI3s", 2, 3, b"cpu", 3, b"f16"))
    length, count, checkpoint_length, opens_turn = struct.unpack("<4I", origin[-16:])
    assert (length * 4, count, opens_turn) == (len(tokens), 1, 1) and checkpoint_length < length
    ids = sparkinfer("prompt", model, "--prompt", "one", "--template", TEMPLATE, "--ids").stdout
    assert tokens.startswith(b"".join(struct.pack("<i", int(word)) for word in ids.split()))
    assert state[len(checkpoint) :].startswith(tokens)


def test_a_model_is_known_by_its_weights_not_its_path(synth, model, saved, load, tmp_path):
    moved = shutil.copy(model, tmp_path / "moved.gguf")
    load(saved, model=moved, status=0)
    assert "another model" in load(saved, model=synth(*HYBRID, "--seed", "2"))
    assert "quantise-on-load none, not Q8_0" in load(saved, "--quantize", "Q8_0")
    data = bytearray(model.read_bytes())
    data[len(data) // 2 & ~3] ^= 1
    moved.write_bytes(data)
    assert "another model" in load(saved, model=moved)


@pytest.fixture(scope="module")
def large(synth):
    """Its feed-forward matrices have 8 MiB each."""
    return synth("tiny-llama", "--type", "F32", *sized(layers=1, ff=8192))


def with_zeros(model, count, path):
    data = bytearray(model.read_bytes())
    data[len(data) // 2 : len(data) // 2 + count] = bytes(count)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("access", ["copy", "map"])
def test_a_state_fits_only_the_very_weights(answer, large, load, tmp_path, access):
    chat, flags = tmp_path / "chat", ("--file-access", access)
    answer([user("one")], "--save", chat, *flags, model=large)
    for other in ("copy", "map"):
        load(chat, "--file-access", other, model=large, status=0)
    answer([user("one")], "--load", chat, model=large, device=["--backend", "cpu", "--threads", 3])
    assert "another model" in load(chat, *flags, model=with_zeros(large, 4, tmp_path / "tuned"))


@pytest.mark.parametrize("access", ["copy", "map"])
def test_a_file_of_version_1_keeps_its_sampled_check(answer, large, load, tmp_path, access):
    name, flags = "version-1-large.chat", ("--file-access", access)
    check_version_1(answer, name, model=large, device=[*CPU, *flags])
    load(FILES / name, *flags, model=with_zeros(large, 4, tmp_path / "tuned"), status=0)
    tuned = with_zeros(large, 300_000, tmp_path / "tuned")
    assert "another model" in load(FILES / name, *flags, model=tuned)


def test_the_fingerprint_is_as_documented(answer, tmp_path):
    model = Editable("llama", "layers=1", "ff=400")
    # With equal frequencies, their bits do not depend on how a power is rounded.
    model.keys["rope.freq_base"] = 1.0
    head_size = len(model.tensors["blk.0.attn_k.weight"])
    frequencies = np.ones(head_size // 2, np.float32)
    epsilon = np.float32(model.keys["attention.layer_norm_rms_epsilon"])
    attention = {"heads": 2, "kv_heads": 1, "head_size": head_size, "rope_size": head_size}
    attention["rope_scale"] = 1
    head = "output" if "output.weight" in model.tensors else "token_embd"
    blocks = {
        "blk.0.attn_norm": (
            [f"blk.0.attn_{part}" for part in ["q", "k", "v", "output"]],
            attention,
        ),
        "blk.0.ffn_norm": ([f"blk.0.ffn_{part}" for part in ["gate", "up", "down"]], {}),
        "output_norm": ([head], {}),
    }
    lines = ["llama", " token_embd.weight", "blk.0.attn_norm.weight rope_frequencies"]
    for norm, (weights, settings) in blocks.items():
        lines += [f"{norm}.weight {name}.weight" for name in [norm, *weights]]
        for name, value in (settings | {"epsilon": epsilon}).items():
            lines.append(f"{norm}.weight {name} {np.float64(value).view(np.uint64)}")
    expected = xxh3_64_intdigest("".join(line + "\n" for line in sorted(lines)).encode())
    for name, values in (model.tensors | {"rope_frequencies": frequencies}).items():
        rows = np.atleast_2d(values)
        seed = xxh3_64_intdigest(f"{name} 0 {rows.shape[1]} {len(rows)} 1".encode())
        step = 65536 // rows[0].nbytes
        for row in range(0, len(rows), step):
            expected += xxh3_64_intdigest(rows[row : row + step], (seed + row) % 2**64)

    preset = synth_gguf.build(synth_gguf.preset("tiny-llama", ["vocab=300"]), "F32")
    vocabulary = {key: value for key, value in preset.meta.items() if key.startswith("tokenizer.")}
    path = model.save(tmp_path / "model.gguf", general=vocabulary)
    answer([user("one")], "--save", tmp_path / "chat", model=path)
    origin = read_sections((tmp_path / "chat").read_bytes())[1]["content"]
    assert struct.unpack_from("<II3sI3sQ", origin)[-1] == expected % 2**64


BOMB = b"\x28\xb5\x2f\xfd\x00\x38" + b"\x02\x00\x10\x00" * 40_000 + b"\x01\x00\x00"  # 5 GB of zeros
CRAFTED = {
    "bomb in the messages": (0, lambda _: {"stored": BOMB}, "does not unpack"),
    "bomb in the state": (3, lambda _: {"stored": BOMB}, "does not unpack"),
    "honest bomb": (0, lambda _: {"stored": BOMB, "size": 40_000 << 17}, "but may have"),
    "huge state": (3, lambda _: {"size": 1 << 60}, "bytes instead of"),
    "not JSON": (0, lambda old: {"content": old[:-1]}, "not a JSON array"),
    "deep": (0, lambda _: {"content": b'[{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}]"}, "nested"),
    "no objects": (0, lambda _: {"content": b'[{"a": "\\"]"}, 1]'}, "not a JSON object"),
    "later state": (1, lambda old: {"content": b"\3" + old[1:]}, "version 3"),
    "short origin": (1, lambda old: {"content": old[:20]}, "too short"),
    "late checkpoint": (1, lambda old: {"content": old[:-8] + b"\xff" * 8}, "out of place"),
    "wild token": (2, lambda old: {"content": b"\xff" * len(old)}, "outside the vocabulary"),
    "wild state": (3, lambda old: {"content": b"\x7f" * len(old)}, "not that of its tokens"),
    "no checkpoint": (4, lambda _: {"tag": b"XXXX", "flags": 0}, "checkpoints"),
    "two states": (4, lambda _: {"tag": b"STAT"}, "2 sections STAT"),
}


@pytest.mark.parametrize("name", CRAFTED)
def test_wrong_contents_with_right_checksums(saved, load, name):
    index, change, words = CRAFTED[name]
    sections = read_sections(saved.read_bytes())
    sections[index].update(change(sections[index]["content"]))
    saved.write_bytes(write_sections(sections))
    assert words in load(saved)


def test_files_of_later_releases(saved, load):
    sections = read_sections(saved.read_bytes())
    sections[1]["content"] += b"a new field"
    sections.insert(2, {"tag": b"NEWS", "flags": 0, "content": b"optional"})
    saved.write_bytes(write_sections(sections))
    load(saved, status=0)
    saved.write_bytes(write_sections(sections, version=2))
    assert "version 2" in load(saved)
    sections[2]["flags"] = 1
    saved.write_bytes(write_sections(sections))
    assert "NEWS needs a later release" in load(saved)


def test_what_is_not_a_chat_file(model, saved, load, tmp_path):
    assert "not a chat file" in load(model)
    assert "a folder" in load(tmp_path)
    assert "No such file" in load(tmp_path / "absent")
    saved.write_bytes(saved.read_bytes() + b"\n")
    assert "past its last section" in load(saved)
    saved.write_bytes(b"")
    assert "empty" in load(saved)


def test_a_kill_in_the_middle_of_a_save_keeps_the_old_file(sparkinfer, model, saved):
    old = saved.read_bytes()

    def die_halfway():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(old) // 2, len(old) // 2))

    flags = ["--prompt", "two", "--max-tokens", 1, "--load", saved, "--save", saved, *CPU]
    sparkinfer("run", model, *flags, status=-signal.SIGXFSZ, preexec_fn=die_halfway)
    assert saved.read_bytes() == old


def test_saving_keeps_links_and_permissions(sparkinfer, model, saved, tmp_path):
    def save(path, status=0):
        flags = ["--prompt", "other", "--max-tokens", 1, "--save", path, *CPU]
        return sparkinfer("run", model, *flags, status=status).stderr

    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    saved.chmod(0o640)
    link = tmp_path / "link"
    link.symlink_to(saved)
    save(link)
    assert link.is_symlink() and stat.S_IMODE(saved.stat().st_mode) == 0o640
    assert b"other" in read_sections(saved.read_bytes())[0]["content"]
    assert "a folder" in save(tmp_path, status=1)
    assert "No such file" in save(tmp_path / "absent" / "chat", status=1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link", "saved"]
