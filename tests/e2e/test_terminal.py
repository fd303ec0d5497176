"""A terminal is shown control characters, and a pipe gets them as they are."""

# It imports fixtures.
# ruff: noqa: F811

import contextlib
import json
import os
import re
import subprocess
import tty

import pytest
import synth_gguf
from conftest import TEMPLATE
from hub_fixtures import REPO, environment  # noqa: F401
from mock_hub import MockHub
from test_chat import Terminal

# It sets the title, clears the screen in 8-bit form, and overwrites the line.
HOSTILE = "a\x1b]0;b\x07\x9b2J\x7f\rc\b"
SHOWN = r"a\u001b]0;b\u0007\u009b2J\u007f\u000dc\u0008"
OWN_SEQUENCES = r"\r\x1b\[K|\x1b\[[02]m"


@pytest.fixture
def on_terminal(program):
    """Gives what a terminal receives, without the program's own erasing and dimming."""

    def run(*arguments, status=0, env=None, stdin=b""):
        ours, theirs = os.openpty()
        tty.setraw(theirs)
        env = os.environ | {"TERM": "xterm"} | (env or {})
        process = subprocess.Popen(
            [program, *(word if isinstance(word, bytes) else str(word) for word in arguments)],
            stdin=subprocess.PIPE,
            stdout=theirs,
            stderr=theirs,
            env={name: str(value) for name, value in env.items() if value is not None},
        )
        os.close(theirs)
        with process.stdin:
            process.stdin.write(stdin)
        received = b""
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while piece := terminal.read(4096):  # the end is an error
                received += piece
        assert process.wait() == status, received
        text = re.sub(r"\r\x1b\[KLoading[^\r]*|" + OWN_SEQUENCES, "", received.decode())
        assert not re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)", text), text
        return text

    return run


@pytest.mark.parametrize("byte", [0x00, 0x07, 0x0D, 0x1B, 0x7F])
def test_a_reply(sparkinfer, on_terminal, tiny_model, byte):
    command = ["run", tiny_model, "--prompt", "a", "--max-tokens", 2, "--logit-bias", f"{byte}=100"]
    assert on_terminal(*command).startswith(f"\\u{byte:04x}" * 2 + "\n[2 tokens, ")
    assert sparkinfer(*command).stdout == chr(byte) * 2 + "\n"


def test_reasoning(sparkinfer, on_terminal, tiny_model):
    command = ["chat", tiny_model, "--template", TEMPLATE, "--max-tokens", 2, "--logit-bias=27=100"]
    assert r"\u001b\u001b" in on_terminal(*command, stdin=b"a\n")
    assert "\x1b\x1b" in sparkinfer(*command, stdin="a\n").stderr


def test_a_loaded_message_that_comes_back_for_editing(program, sparkinfer, tiny_model, tmp_path):
    flags = ["--max-tokens", "1", "--backend", "cpu"]
    sparkinfer("run", tiny_model, "--prompt", HOSTILE + "end", "--save", tmp_path / "chat", *flags)
    with Terminal(program, "chat", tiny_model, *flags) as terminal:
        terminal.wait_for_prompt()
        terminal.type(f"/load {tmp_path}/chat\r")
        terminal.read_until("Loaded")
        terminal.wait_for_prompt()
        terminal.type("/edit\r")
        shown = terminal.read_until("end")
    assert "]0;b" in shown and not re.search("\x1b]|\x9b|\x7f", shown)


def test_ordinary_text_stays_as_it_is(sparkinfer, on_terminal, tiny_model):
    text = "tab\tline\nCRLF\r\n\\ ě\xa0模型 \U0001f600"
    command = ["prompt", tiny_model, "--raw", "--prompt", text + HOSTILE]
    assert on_terminal(*command) == text + SHOWN
    assert sparkinfer(*command).stdout == text + HOSTILE


def test_metadata(on_terminal, tmp_path):
    model = synth_gguf.build(synth_gguf.preset("tiny-llama", ["layers=1"]), None)
    model.meta["general.name"] = HOSTILE
    with (tmp_path / "model.gguf").open("wb") as file:
        synth_gguf.write(model, file, 1)
    command = ["info", tmp_path / "model.gguf", "--backend", "cpu"]
    assert SHOWN in on_terminal(*command)
    assert json.loads(on_terminal(*command, "--json"))["name"] == HOSTILE


@pytest.mark.parametrize("term", ["xterm", "dumb"])
def test_a_templates_error(sparkinfer, on_terminal, tiny_model, tmp_path, term):
    (tmp_path / "template").write_text("{{ raise_exception(messages[0].content) }}")
    command = ["prompt", tiny_model, "--template", tmp_path / "template", "--prompt", HOSTILE]
    assert SHOWN in on_terminal(*command, status=1, env={"TERM": term})
    assert HOSTILE in sparkinfer(*command, status=1).stderr


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        (HOSTILE.encode(), SHOWN),
        (b"\x9b2J", r"\x9b2J"),
        (b"\xc0\x9b \xe0\x82\x9b", r"\xc0\x9b \xe0\x82\x9b"),  # longer forms of ESC and CSI
        (b"\xed\xa0\x80 \xf4\x90\x80\x80 \xff", r"\xed\xa0\x80 \xf4\x90\x80\x80 \xff"),
        (b"\xe6\x1b[2J \xe6\xa8", r"\xe6\u001b[2J \xe6\xa8"),
    ],
)
def test_a_files_name(on_terminal, name, shown):
    assert shown in on_terminal("tokenize", "model", "--file", name, status=1)
    assert shown in on_terminal("info", "model", "--backend", name, status=2)


@pytest.fixture
def hub():
    with MockHub({f"{HOSTILE}.gguf": b"", "other.gguf": b""}) as server:
        yield server


def test_a_hubs_answer(on_terminal, environment):
    assert f"{REPO}/{SHOWN}.gguf" in on_terminal("info", REPO, status=1, env=environment)


def test_logits_are_not_written_to_a_terminal(on_terminal, tiny_model):
    command = ["logits", tiny_model, "--tokens", "-", "--out", "/dev/stdout"]
    assert "binary" in on_terminal(*command, stdin=b"1", status=1)
