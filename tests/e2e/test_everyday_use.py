"""What makes the program easy to use: questions, hints, settings and pasting."""

import json
import re

import pytest
from sparkinfer import read_messages
from test_chat import GREEDY, Terminal

SHORT = [*GREEDY, "--max-tokens", "4", "--backend", "cpu"]


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "chat"


def said(path):
    """The roles and texts of a saved chat, but for the replies."""
    messages = read_messages(path)
    return [(each["role"], each["content"]) for each in messages if each["role"] != "assistant"]


@pytest.mark.parametrize(
    ("arguments", "piped", "message"),
    [
        (["Why?"], "", "Why?"),
        (["Why?"], "\ufeffone\r\ntwo\r\n", "one\ntwo\n\nWhy?"),
        ([], "one", "one"),
        (["--prompt", "Why?"], "left for the next command", "Why?"),
        (["Why?", "--schema", "-"], '{"const": 1}', "Why?"),
    ],
)
def test_a_question_follows_piped_text(sparkinfer, tiny_model, saved, arguments, piped, message):
    sparkinfer("run", tiny_model, *arguments, *SHORT, "--save", saved, stdin=piped)
    assert said(saved) == [("user", message)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["caht"], "there is no command caht; did you mean chat?"),
        (["server", "model"], "did you mean serve?"),
        (["pull"], "there is no command pull\n"),
        (["run", "model", "--temprature", "0.5", "--prompt", "a"], "did you mean --temperature?"),
        (["chat", "--temp=0.5"], "no flag --temp; did you mean --template or --temperature?"),
        (["tokenize", "model", "--flie", "a"], "did you mean --file?"),
        (["run", "model"], "a question, piped text"),
        (["run", "model", "--prompt", "a", "--var", "a"], "not a name, = and a value"),
    ],
)
def test_a_slip_gets_a_hint(sparkinfer, arguments, words):
    assert words in sparkinfer(*arguments, status=2).stderr


@pytest.mark.parametrize("command", ["chat", "run"])
def test_help_has_everyday_flags_first(sparkinfer, command):
    flags = re.findall(r"(?m)^  (--[\w-]+)", sparkinfer(command, "--help").stdout)
    assert {"--system", "--max-tokens", "--load", "--think"} <= set(flags[:7])
    assert flags.index("--context") < flags.index("--rank-timeout")


def test_a_variable_is_json_or_else_text(sparkinfer, tiny_model, tmp_path):
    (tmp_path / "template").write_text("{{ [a, b, c] | tojson }}")
    flags = ["--template", tmp_path / "template", "--var=a=[1, true]", "--var=b=x=y", '--var=c="1"']
    shown = sparkinfer("prompt", tiny_model, "--prompt", "a", *flags).stdout
    assert json.loads(shown) == [[1, True], "x=y", "1"]


def test_a_saved_reply_can_be_continued(sparkinfer, tiny_model, saved):
    flags = [*SHORT, "--logit-bias", "35=100"]
    sparkinfer("run", tiny_model, "a", "--save", saved, *flags)
    more = sparkinfer("run", tiny_model, "--load", saved, "--continue", "--json", *flags)
    end = json.loads(more.stdout.splitlines()[-1])
    messages = json.dumps(
        [{"role": "user", "content": "a"}, {"role": "assistant", "content": "####"}]
    )
    prompt = sparkinfer(
        "prompt", tiny_model, "--messages", "-", "--continue", "--ids", stdin=messages
    )
    assert prompt.stdout.endswith(" 35 35 35 35\n")
    assert end["prompt_tokens"] == len(prompt.stdout.split())
    assert end["prompt_seconds"] > 0 and end["generation_seconds"] > 0


def test_a_pattern_or_choices(sparkinfer, tiny_model):
    assert re.fullmatch(
        r"\d\d:\d\d\n", sparkinfer("run", tiny_model, "a", "--regex", r"\d\d:\d\d").stdout
    )
    chosen = sparkinfer("run", tiny_model, "a", "--choice", "yes, sure", "--choice", "no").stdout
    assert chosen in ["yes, sure\n", "no\n"]


def test_info_has_sampling_and_capabilities(sparkinfer, tiny_model):
    info = json.loads(sparkinfer("info", tiny_model, "--json", "--backend", "cpu").stdout)
    assert (info["sampling"]["top_k"], info["capabilities"]) == (40, [])


def test_the_system_message_changes_and_the_conversation_stays(sparkinfer, tiny_model, saved):
    lines = f'/system\na\n/system Be "brief".\n/system\nb\n/save {saved}\n'
    result = sparkinfer("chat", tiny_model, *SHORT, stdin=lines)
    assert result.stderr == 'There is no system message.\nBe "brief".\n'
    assert said(saved) == [("system", 'Be "brief".'), ("user", "a"), ("user", "b")]
    sparkinfer("chat", tiny_model, *SHORT, "--load", saved, stdin=f'/system ""\nc\n/save {saved}\n')
    assert said(saved) == [("user", "a"), ("user", "b"), ("user", "c")]


def test_a_refused_setting_spoils_no_later_turn(sparkinfer, tiny_model):
    lines = "/set logit-bias 35=100\n/set repetition-penalty 0\n/set logit-bias 999999=1\n"
    lines += '/set stop #\n/set stop ""\na\n'
    result = sparkinfer("chat", tiny_model, *SHORT, stdin=lines, status=1)
    assert result.stdout == "####\n" and len(result.stderr.splitlines()) == 2


def test_settings_and_statistics(sparkinfer, tiny_model):
    lines = "/set logit-bias 35=1\n/set logit-bias 35=100\n/set max_tokens 2\n/set var no=1\na\n"
    lines += "/set top-p 2\n/set temprature 1\n/regenrate\n/set\n/stats\n"
    result = sparkinfer("chat", tiny_model, *SHORT, "--context", 99, stdin=lines, status=1)
    assert result.stdout == "##\n"
    for pattern in [
        'no variable "no"',
        "'2' is not a number from 0 to 1",
        r"did you mean temperature\?",
        r"did you mean /regenerate\?",
        r"temperature +0\n",
        r"top-p +0.95\n",
        r"max-tokens +2\n",
        r"reply +2 tokens, [\d.]+ tok/s",
        r"context +\d+ of 99 tokens",
    ]:
        assert re.search(pattern, result.stderr), result.stderr


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_a_pasted_block_is_one_message_and_its_reply_ends_with_its_speed(
    program, tiny_model, saved, line_end
):
    block = ["def é():", "", "\treturn 1 \\", "/exit", *["x" * 70] * 30]
    with Terminal(program, "chat", tiny_model, *SHORT, "--logit-bias", "35=100") as terminal:
        terminal.read_until(r"\x1b\[\?2004h")
        terminal.wait_for_prompt()
        terminal.type(f"Fix: \x1b[200~{line_end.join(block)}\x1b[201~!\r")
        terminal.read_until(r"(?s)\x1b\[\?2004l.*####.*\[4 tokens, [\d.]+ tok/s\]")
        terminal.wait_for_prompt()
        terminal.type(f"/save {saved}\r")
        terminal.read_until("Saved")
    assert said(saved) == [("user", "Fix: " + "\n".join(block) + "!")]
