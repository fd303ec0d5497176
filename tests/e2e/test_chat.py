"""The chat command, piped and on a terminal, and a real model's answers."""

import fcntl
import json
import os
import re
import select
import signal
import subprocess
import termios
import time
from pathlib import Path

import pytest
from chat_file_format import read_sections
from conftest import TEMPLATE

PATIENCE_S = 300  # only so that a broken program fails instead of hanging
GREEDY = ["--temperature", "0"]
# A bias for the token "#" keeps random weights from ever ending a reply.
ENDLESS = ["--logit-bias", "35=1000", "--context", "200000"]


class Terminal:
    """The program with a pseudo-terminal as its controlling terminal."""

    def __init__(self, *command):
        self.fd, child = os.openpty()
        termios.tcsetwinsize(child, (24, 100))
        self.process = subprocess.Popen(
            command,
            stdin=child,
            stdout=child,
            stderr=child,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C"},
            start_new_session=True,
            preexec_fn=self.take_terminal,
        )
        os.close(child)
        self.unread = b""

    @staticmethod
    def take_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def read_until(self, pattern):
        """Gives what came before the pattern."""
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.fd], [], [], PATIENCE_S)[0], self.unread
            self.unread += os.read(self.fd, 4096)
        before, self.unread = self.unread[: found.start()], self.unread[found.end() :]
        return before.decode(errors="replace")

    def wait_until_asleep(self):
        """No typist is fast enough to press Ctrl-C between an echo and the next read."""
        while "(sleeping)" not in Path(f"/proc/{self.process.pid}/status").read_text():
            time.sleep(0.01)

    def wait_for_prompt(self, prompt="> "):
        before = self.read_until(rf"(?:^|\n)(?:\x1b\[0m|\x1b\[\?2004[hl])*{re.escape(prompt)}$")
        while termios.tcgetattr(self.fd)[3] & termios.ICANON:  # the editor is not reading yet
            time.sleep(0.01)
        return before


@pytest.fixture
def replies_to(sparkinfer, tiny_model):
    """What `run` gives for each turn of a conversation, one a line."""

    def run(*turns, flags=(), system=()):
        messages, output = [{"role": "system", "content": text} for text in system], ""
        for turn in turns:
            messages.append({"role": "user", "content": turn})
            arguments = ["run", tiny_model, "--messages", "-", *GREEDY, *flags]
            reply = sparkinfer(*arguments, stdin=json.dumps(messages)).stdout
            messages.append({"role": "assistant", "content": reply[:-1]})
            output += reply
        return output

    return run


# With float weights, a reply does not hinge on how a prompt was cut into passes.
@pytest.fixture
def tiny_model(synth):
    return synth("tiny-llama", "--type", "F32")


def test_piped_lines_are_turns_of_one_conversation(sparkinfer, tiny_model, replies_to):
    flags = ["--max-tokens", 6]
    lines = "\ufeffone\r\n\r\n/two é\r\nthree"
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, "--system", "Be brief.", stdin=lines)
    assert result.stdout == replies_to("one", "/two é", "three", flags=flags, system=["Be brief."])
    assert result.stderr == ""


def test_clear_and_exit(sparkinfer, tiny_model, replies_to):
    flags = ["--max-tokens", 6]
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin="a\n/clear\nb\n/exit\nc\n")
    assert result.stdout == replies_to("a", flags=flags) + replies_to("b", flags=flags)


@pytest.mark.parametrize(("line", "words"), [(b"#" * 999, "holds 256"), (b"caf\xe9", "UTF-8")])
def test_a_refused_turn_loses_nothing(sparkinfer, tiny_model, replies_to, line, words):
    flags = ["--max-tokens", 6, "--context", 256]
    lines = b"one\n" + line + b"\ntwo\n"
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin=lines, status=1)
    assert words in result.stderr and "left out" not in result.stderr
    assert result.stdout == replies_to("one", "two", flags=flags)


def test_a_full_context_forgets_the_oldest_turns(sparkinfer, tiny_model, replies_to):
    flags = ["--max-tokens", 6, "--context", 128]
    first, second = "#" * 70, "%" * 70
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin=f"{first}\n{second}\n")
    assert "the oldest 2 messages were left out" in result.stderr
    assert result.stdout == replies_to(first, flags=flags) + replies_to(second, flags=flags)


def saved_contents(path):
    messages = json.loads(read_sections(path.read_bytes())[0]["content"])
    return [message["content"] for message in messages]


def test_edit_and_regenerate(sparkinfer, tiny_model, replies_to, tmp_path):
    flags = ["--max-tokens", 6]
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin="a\nb\n/edit c\nd\n")
    expected = replies_to("a", "c", "d", flags=flags).removeprefix(replies_to("a", flags=flags))
    assert result.stdout == replies_to("a", "b", flags=flags) + expected

    lines = "a\n/save first\n/regenerate\n/save second\n"
    result = sparkinfer("chat", tiny_model, "--seed", 1, *flags, stdin=lines, cwd=tmp_path)
    (_, first), (question, second) = (saved_contents(tmp_path / n) for n in ("first", "second"))
    assert result.stdout == f"{first}\n{second}\n" and first != second and question == "a"


def test_a_saved_chat_goes_on_in_another_process(sparkinfer, tiny_model, replies_to, tmp_path):
    flags = ["--max-tokens", 6]
    lines = 'a\n/save "~/mon chat é" \r\n'
    first = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin=lines, env={"HOME": tmp_path})
    path = tmp_path / "mon chat é"
    second = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin=f"/load {path}\nb\n")
    assert (first.stdout + second.stdout, second.stderr) == (replies_to("a", "b", flags=flags), "")
    run = sparkinfer("run", tiny_model, *GREEDY, *flags, "--load", path, "--prompt", "b")
    assert run.stdout == second.stdout


@pytest.mark.parametrize("fault", ["another model", "cut off"])
def test_load_keeps_the_messages_without_the_state(sparkinfer, synth, tiny_model, tmp_path, fault):
    path, flags = tmp_path / "chat", [*GREEDY, "--max-tokens", 6]
    writer = synth("tiny-qwen35") if fault == "another model" else tiny_model
    sparkinfer("run", writer, "--prompt", "a", *flags, "--save", path)
    contents = saved_contents(path)
    if fault == "cut off":
        path.write_bytes(path.read_bytes()[:-100])
    lines = "other\n/load chat\n/save chat\nb\n"
    result = sparkinfer("chat", tiny_model, *flags, stdin=lines, cwd=tmp_path)
    assert fault in result.stderr and "messages are kept" in result.stderr
    assert saved_contents(path) == contents
    roles = ["user", "assistant", "user"]
    messages = [{"role": r, "content": c} for r, c in zip(roles, [*contents, "b"], strict=True)]
    expected = sparkinfer("run", tiny_model, "--messages", "-", *flags, stdin=json.dumps(messages))
    assert result.stdout.endswith("\n" + expected.stdout)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("/load absent", "No such file"),
        (f"/load {__file__}", "not a chat file"),
        ("/save", "needs a file"),
        ("/save absent/chat", "No such file"),
        ("/edit", "needs the new text"),
        ("/think hard", "not 'hard'"),
    ],
)
def test_a_refused_command_loses_nothing(sparkinfer, tiny_model, replies_to, line, words):
    flags = ["--max-tokens", 6]
    result = sparkinfer("chat", tiny_model, *GREEDY, *flags, stdin=f"a\n{line}\nb\n", status=1)
    assert words in result.stderr
    assert result.stdout == replies_to("a", "b", flags=flags)


def test_commands_that_need_a_message(sparkinfer, tiny_model, tmp_path):
    lines = "a\n/clear\n/regenerate\n/edit b\n/save chat\n"
    result = sparkinfer("chat", tiny_model, "--max-tokens", 1, stdin=lines, status=1, cwd=tmp_path)
    assert result.stderr.count("no message of yours") == 2 and "nothing to save" in result.stderr


@pytest.mark.parametrize(
    ("word", "same"), [("off", "--think off"), ("", "--think on"), ("3", "--think-budget 3")]
)
def test_think(sparkinfer, tiny_model, word, same):
    flags = [tiny_model, *GREEDY, "--max-tokens", 20, "--template", TEMPLATE]
    start = ["--think", "on" if word == "off" else "off"]
    chat = sparkinfer("chat", *flags, *start, stdin=f"/think {word}\na\n")
    run = sparkinfer("run", *flags, "--prompt", "a", *same.split())
    assert (chat.stdout, chat.stderr) == (run.stdout, run.stderr)
    assert (chat.stderr == "") == (word == "off")


def test_edit_alone_brings_the_message_back(program, tiny_model, tmp_path):
    with Terminal(program, "chat", tiny_model, "--max-tokens", "1", *GREEDY) as terminal:
        terminal.wait_for_prompt()
        terminal.type("café\\\r")
        terminal.wait_for_prompt(". ")
        terminal.type("noir\r")
        terminal.wait_for_prompt()
        terminal.type("/edit\r")
        terminal.read_until("noir")
        terminal.type("!\r")
        terminal.wait_for_prompt()
        terminal.type(f"/save {tmp_path}/chat\r")
        terminal.read_until("Saved")
    assert saved_contents(tmp_path / "chat")[::2] == ["café\nnoir!"]


def test_line_editing_in_utf8(program, tiny_model, tmp_path):
    echo = tmp_path / "echo.jinja"
    echo.write_text(
        "{{ raise_exception('<<' + messages[-1].content | replace('\n', '|') + '>>') }}"
    )
    left, up, backspace, home = "\x1b[D", "\x1b[A", "\x7f", "\x01"
    with Terminal(program, "chat", tiny_model, "--template", echo) as terminal:

        def sent_after(keys):
            terminal.type(keys)
            return re.search("<<(.*)>>", terminal.wait_for_prompt()).group(1)

        assert "Loading" in terminal.wait_for_prompt()
        assert sent_after(f"日本é語{left}{backspace}{home}ü\r") == "ü日本語"
        assert sent_after(f"{up}!\r") == "ü日本語!"
        terminal.type("dropped")
        terminal.read_until("dropped")
        terminal.wait_until_asleep()
        terminal.type("\x03")
        terminal.wait_for_prompt()
        terminal.type("one\\\r")
        terminal.wait_for_prompt(". ")
        assert sent_after("two\r") == "one|two"
        terminal.type("\x04")
        assert terminal.process.wait(PATIENCE_S) == 0


def test_ctrl_c_during_a_write_is_not_an_error(program, tiny_model):
    reading, writing = os.pipe()
    capacity = fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, 1)
    os.write(writing, b"." * capacity)
    with subprocess.Popen(
        [program, "run", tiny_model, "--prompt", "#" * 40, *ENDLESS],
        stdout=writing,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.close(writing)
        proc = Path(f"/proc/{process.pid}")
        # The second word is the first argument of the system call that it is blocked in.
        while (proc / "syscall").read_text().split()[1:2] != ["0x1"]:
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        while not re.search(r"ShdPnd:\s+0+\n", (proc / "status").read_text()):
            assert process.poll() is None
            time.sleep(0.01)
        with open(reading, "rb") as output:
            assert output.read()[capacity:].startswith(b"#")
        assert (process.wait(PATIENCE_S), process.stderr.read()) == (130, b"")


def test_ctrl_c_stops_the_reply_and_not_the_chat(program, tiny_model, tmp_path):
    with Terminal(program, "chat", tiny_model, *ENDLESS) as terminal:
        terminal.wait_for_prompt()
        for _ in range(2):
            terminal.type("#" * 40 + "\r")
            terminal.read_until(r"\x1b\[\?2004l#{20}")
            terminal.type("\x03")
            assert "context is full" not in terminal.wait_for_prompt()
        terminal.type(f"/save {tmp_path}/chat\r")
        terminal.wait_for_prompt()
        terminal.type("/exit\r")
        assert terminal.process.wait(PATIENCE_S) == 0
    assert [text[:20] for text in saved_contents(tmp_path / "chat")] == ["#" * 20] * 4


def test_ctrl_c_ends_run_with_its_last_event(program, tiny_model):
    with Terminal(
        program, "run", tiny_model, "--json", "--raw", "--prompt", "#", *ENDLESS
    ) as terminal:
        terminal.read_until('"type":"text"')
        terminal.type("\x03")
        terminal.read_until('"reason":"cancelled"')
        assert terminal.process.wait(PATIENCE_S) == 130


@pytest.mark.parametrize("flags", [[], ["--quantize", "Q8_0", "--kv", "q8"]])
def test_a_real_model_answers(sparkinfer, real_model, flags):
    question = ["--prompt", "What is the capital of France?", "--max-tokens", 60]
    assert "Paris" in sparkinfer("run", real_model, *question, *GREEDY, *flags).stdout


def test_a_real_model_remembers_the_conversation(sparkinfer, real_model):
    lines = "My dog is called Biscuit. Reply with OK.\nWhat is my dog called?\n"
    first = sparkinfer("chat", real_model, *GREEDY, "--max-tokens", 30, stdin=lines.split("\n")[0])
    both = sparkinfer("chat", real_model, *GREEDY, "--max-tokens", 30, stdin=lines)
    assert both.stdout.startswith(first.stdout)
    assert "Biscuit" in both.stdout.removeprefix(first.stdout)
