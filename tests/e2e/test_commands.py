"""What each command prints, and how it treats its flags. The models have random weights."""

import ctypes
import json
import shutil

import numpy as np
import pytest
from conftest import TEMPLATE
from parts import part

COMMANDS = ["chat", "run", "prompt", "tokenize", "logits", "bench", "info", "devices", "selftest"]
COMMON_FLAGS = "--backend --threads --context --memory --kv --quantize --draft --enable --disable"
VOCABULARY = 512
HELLO = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def events(sparkinfer, tiny_model):
    def run(*flags):
        result = sparkinfer("run", tiny_model, "--json", "--max-tokens", 40, *flags)
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]]

    return run


@pytest.fixture
def reply(events):
    return lambda *flags: "".join(e.get("text", "") for e in events("--prompt", "Hello", *flags))


@pytest.fixture
def logits(sparkinfer, tiny_model, tmp_path):
    def run(ids, *flags):
        (tmp_path / "ids").write_bytes(ids if isinstance(ids, bytes) else ids.encode())
        out = tmp_path / "out"
        sparkinfer("logits", tiny_model, "--tokens", tmp_path / "ids", "--out", out, *flags)
        return np.fromfile(out, "<f4").reshape(-1, VOCABULARY)

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_common_flags(sparkinfer, command):
    assert command in sparkinfer("--help").stdout
    text = sparkinfer(command, "--help").stdout
    assert [flag for flag in COMMON_FLAGS.split() if flag not in text] == []


def test_version(sparkinfer):
    assert sparkinfer("--version").stdout.startswith("sparkinfer 0.")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Usage"),
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("run m", "--prompt or --messages"),
        ("run m --prompt a --messages b", "excludes"),
        ("run m --raw --messages b", "excludes"),
        ("run m --prompt a --max-tokens -1", "'-1' is not a whole number"),
        ("run m --prompt a --temperature nan", "'nan' is not a number"),
        ("run m --prompt a --top-p 1.5", "from 0 to 1"),
        ("info m --backend metal", "auto, cpu, cuda, hip, vulkan"),
        ("info m --memory 12X", "12G"),
        ("info m --enable warp_drive", "'warp_drive' is not one of epilogue_q8"),
        ("info m --colour", "--colour"),
        ("tokenize m", "--file"),
        ("logits m --tokens a --out b --batch 0", "--batch"),
        ("bench m --prompt 0 --generate 0", "nothing to time"),
        ("bench m --generate 0 --verify", "need decode steps"),
        ("run m --prompt a --logprobs 2", "requires --json"),
        ("run m --prompt a --json --logprobs 21", "from 0 to 20"),
        ("run m --prompt a --logit-bias 7", "token id, = and a number"),
        ("run m --prompt a --logit-bias 7=nan", "'nan' is not a number"),
        ("run m --prompt a --tool f --tool-choice none", "excludes"),
    ],
)
def test_bad_usage_exits_2(sparkinfer, arguments, words):
    result = sparkinfer(*arguments.split(), status=2)
    assert words in result.stderr
    assert result.stdout == ""


def test_run_prints_the_text_of_its_events_and_nothing_else(sparkinfer, tiny_model, reply):
    result = sparkinfer("run", tiny_model, "--prompt", "Hello", "--max-tokens", 40, "--seed", 5)
    assert (result.stdout, result.stderr) == (reply("--seed", 5) + "\n", "")


def test_the_last_event_has_the_counts(sparkinfer, tiny_model, events):
    ids = sparkinfer("prompt", tiny_model, "--prompt", "Hello", "--ids").stdout.split()
    end = events("--prompt", "Hello", "--temperature", 0, "--max-tokens", 3)[-1]
    assert end.pop("prompt_seconds") > 0 and end.pop("generation_seconds") > 0
    assert end == {
        "type": "end",
        "reason": "token_limit",
        "prompt_tokens": len(ids),
        "reused_tokens": 0,
        "generated_tokens": 3,
        "reasoning_tokens": 0,
        "drafted": 0,
        "accepted": 0,
        "dropped_messages": 0,
        "cut_short": False,
    }


def test_a_seed_repeats_a_reply(reply):
    assert reply("--seed", 1) == reply("--seed", 1) != reply("--seed", 2)


@pytest.mark.parametrize("flags", ["--top-k 1", "--top-p 0.0001", "--min-p 1"])
def test_the_narrowest_filters_are_greedy(reply, flags):
    assert reply("--temperature", 1, *flags.split()) == reply("--temperature", 0)


@pytest.mark.parametrize(
    "flags", ["--repetition-penalty 0.1", "--presence-penalty -20", "--frequency-penalty -20"]
)
def test_penalties_reach_the_sampler(reply, flags):
    assert reply("--temperature", 0, *flags.split()) != reply("--temperature", 0)


def test_a_stop_string_cuts_the_reply_before_itself(reply):
    whole = reply("--seed", 5)
    stop = next(whole[i : i + 4] for i in range(5, len(whole)) if whole[i : i + 4].isprintable())
    assert reply("--seed", 5, "--stop", "[a,b]", "--stop", stop) == whole[: whole.index(stop)]


def test_a_full_context_ends_the_reply_and_says_so(sparkinfer, tiny_model):
    flags = ["--raw", "--prompt", "Hello", "--context", 12, "--temperature", 0, "--json"]
    result = sparkinfer("run", tiny_model, *flags)
    assert json.loads(result.stdout.split("\n")[-2])["reason"] == "context_full"
    assert "--context" in result.stderr


def test_logit_bias_and_logprobs(sparkinfer, tiny_model, events, logits):
    ids = sparkinfer("prompt", tiny_model, "--prompt", "Hello", "--ids").stdout
    row = logits(ids)[-1].astype(float)
    expected = row - np.logaddexp.reduce(row)
    ranked = np.argsort(-row).tolist()

    def first_token(bias):
        flags = ["--temperature", 0, "--logprobs", 3, "--logit-bias", bias, "--max-tokens", 1]
        (event,) = (e for e in events("--prompt", "Hello", *flags) if e["type"] == "logprobs")
        return event

    forced = first_token("66=-1,65=+100")
    assert (forced["token"], forced["spelling"]) == (65, "A")
    assert forced["logprob"] == pytest.approx(expected[65], abs=0.05)
    assert [entry["token"] for entry in forced["top"]] == ranked[:3]
    assert first_token(f"{ranked[0]}=-inf")["token"] == ranked[1]


@pytest.fixture
def schema(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text('{"enum":\n["première", "seconde"]}\n', "utf-16", newline="\r\n")
    return path


def test_a_schema_is_followed_or_the_reply_is_marked(sparkinfer, tiny_model, events, schema):
    flags = ["--prompt", "Hello", "--seed", 1, "--schema", schema]
    assert json.loads(sparkinfer("run", tiny_model, *flags).stdout) in ("première", "seconde")
    assert events(*flags)[-1]["cut_short"] is False
    assert events(*flags, "--max-tokens", 1)[-1]["cut_short"] is True
    assert "cut short" in sparkinfer("run", tiny_model, *flags, "--max-tokens", 1).stderr


def test_reasoning_is_apart_from_the_answer(sparkinfer, tiny_model, events):
    flags = ["--prompt", "Hello", "--template", TEMPLATE, "--think-budget", 5, "--seed", 1]
    stream = events(*flags)
    reasoning, text = (
        "".join(e["text"] for e in stream if e["type"] == kind) for kind in ("reasoning", "text")
    )
    result = sparkinfer("run", tiny_model, *flags, "--max-tokens", 40)
    assert reasoning and text
    assert (result.stderr, result.stdout) == (reasoning + "\n\n", text + "\n")


def test_a_required_tool_is_called(sparkinfer, tiny_model, events, tmp_path):
    unit = {"type": "object", "properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]}
    unit["additionalProperties"] = False
    tools = [{"type": "function", "function": {"name": n, "parameters": unit}} for n in "fg"]
    (tmp_path / "tools").write_text(json.dumps(tools))
    flags = ["--prompt", "Hello", "--template", TEMPLATE, "--think", "off", "--seed", 1]
    flags += ["--tools", tmp_path / "tools", "--max-tokens", 200]
    *_, call, end = events(*flags, "--tool", "g")
    assert (call["type"], call["name"], end["reason"]) == ("tool_call", "g", "tool_calls")
    assert call["id"] and json.loads(call["arguments"]) in ({"unit": "C"}, {"unit": "F"})
    printed = sparkinfer("run", tiny_model, *flags, "--tool-choice", "required").stdout
    assert json.loads(printed.split("\n")[0])["name"] in ("f", "g")


def test_drop_oldest(sparkinfer, tiny_model, events, tmp_path):
    roles = ["system", "user", "assistant", "user"]
    (tmp_path / "m").write_text(json.dumps([{"role": r, "content": "#" * 30} for r in roles]))
    flags = ["--messages", tmp_path / "m", "--context", 128]
    assert "holds 128" in sparkinfer("run", tiny_model, *flags, status=1).stderr
    assert events(*flags, "--drop-oldest")[-1]["dropped_messages"] == 2


def test_raw_text_equals_the_rendered_prompt(sparkinfer, tiny_model, events):
    assert sparkinfer("prompt", tiny_model, "--prompt", "Hello").stdout == HELLO
    raw = events("--raw", "--prompt", HELLO, "--seed", 3)
    templated = events("--prompt", "Hello", "--seed", 3)
    assert [e for e in raw if "text" in e] == [e for e in templated if "text" in e]


@pytest.mark.parametrize("text", ["", "-x", "[a,b]", "{}", "%%", "a=b", " é 日本 "])
def test_a_prompt_stays_text(sparkinfer, tiny_model, text):
    result = sparkinfer("prompt", tiny_model, "--prompt", text, "--system", text)
    assert result.stdout == f"<|im_start|>system\n{text}<|im_end|>\n" + HELLO.replace("Hello", text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(sparkinfer, tiny_model, tmp_path, encoding):
    files = {
        "messages": '[\n{"role": "user", "content": "café"}\n]\n',
        "tools": '[{"type": "function",\n"function": {"name": "größe"}}]\n',
        "template": "{{ messages[0].content }}\n{{ tools[0].function.name }} {{ enable_thinking }}",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
    flags = [part for name in files for part in (f"--{name}", tmp_path / name)]
    assert sparkinfer("prompt", tiny_model, *flags, "--think", "off").stdout == "café\ngröße False"


def test_tokenize_takes_the_bytes_as_they_are(sparkinfer, tiny_model):
    text = "\ufeff\0\r\n<|".encode()  # this vocabulary's first 256 ids are the bytes
    result = sparkinfer("tokenize", tiny_model, "--file", "-", stdin=text)
    assert result.stdout == " ".join(map(str, text)) + "\n"
    assert sparkinfer("tokenize", tiny_model, "--file", "-").stdout == "\n"
    control = sparkinfer("tokenize", tiny_model, "--file", "-", stdin="<|im_end|>")
    assert str(VOCABULARY - 1) not in control.stdout.split()


@pytest.mark.parametrize(
    "ids", ["1\n2\n3\n", "[1, 2, 3]", "\ufeff1,2,3\r\n", "1 2 3".encode("utf-16")]
)
def test_token_files_in_their_usual_spellings(logits, ids):
    expected = logits("1 2 3")
    assert expected.shape == (3, VOCABULARY)
    assert np.array_equal(logits(ids), expected)


def test_logits_size_the_context_to_their_work(sparkinfer, synth, tmp_path):
    sizes = ["layers=1", "heads=1", "kv_heads=1", "embd=64", "ff=64"]
    model = synth("tiny-llama", *(f"--set={size}" for size in sizes))
    sparkinfer("logits", model, "--tokens", "-", "--out", tmp_path / "out", stdin="7 " * 8200)
    assert (tmp_path / "out").stat().st_size == 8200 * VOCABULARY * 4


def test_paths_with_spaces_and_other_scripts(sparkinfer, tiny_model, tmp_path, logits):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    model, ids, out = (folder / name for name in ("très petit.gguf", "ид ы.txt", "出 力.f32"))
    shutil.copy(tiny_model, model)
    ids.write_text("1 2 3")
    sparkinfer("logits", model, "--tokens", ids, "--out", out, env={"LC_ALL": "C"})
    assert out.read_bytes() == logits("1 2 3").tobytes()


def test_info(sparkinfer, tiny_model):
    def info(*flags):
        return json.loads(sparkinfer("info", tiny_model, "--backend=cpu", "--json", *flags).stdout)

    default = info()
    assert (default["architecture"], default["planned_context_length"]) == ("llama", 8192)
    assert default["context_length"] > 8192
    assert default["device_bytes"] > info("--context", 64)["device_bytes"] > 0
    assert default["device_bytes"] > info("--kv", "q8")["device_bytes"]
    assert default["paths"]["activation_memo"]["state"] == "active"
    plain = info("--disable", "activation_memo", "--disable", "epilogue_q8")
    assert plain["paths"]["epilogue_q8"]["state"] == "off"
    assert plain["quantise_ops"] > default["quantise_ops"]
    declined = info("--enable", "exact_shape_gateup")["paths"]["exact_shape_gateup"]
    assert declined["state"] == "declined" and declined["reason"]
    text = sparkinfer("info", tiny_model, "--backend", "cpu").stdout
    assert all(word in text for word in ("llama", "MiB", "epilogue_q8", "Q4_K"))


def test_devices_and_selftest(sparkinfer):
    devices = json.loads(sparkinfer("devices", "--json").stdout)
    assert any(device["backend"] == "cpu" and device["available"] for device in devices)
    assert all(device["available"] or device["reason"] for device in devices)
    result = sparkinfer("selftest", "--backend", "cpu", "--only", "^matmul/Q4_[0K]/(narrow|wide)$")
    assert sparkinfer("--version").stdout.split()[1] in result.stderr
    assert f"cpu device 0, {devices[0]['name']}, with the best kernels" in result.stderr
    *checks, summary = result.stdout.splitlines()
    names = [f"matmul/{kind}/{plan}" for kind in ["Q4_0", "Q4_K"] for plan in ["narrow", "wide"]]
    assert [check.split()[1] for check in checks] == names and summary == "4 passed, 0 failed"


@part("cpu")
def test_selftest(selftest):
    selftest("--backend", "cpu")


@part("cpu")
def test_the_selftest_without_a_pattern_runs_every_check(library):
    checks = []
    report = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda *_: checks.append(1))
    assert ctypes.CDLL(library).sparkinfer_selftest(None, report, None, None) == 0
    assert len(checks) > 500


@pytest.mark.parametrize(
    "pattern, words", [("no such check", "no check has a name"), ("mat(mul", "not a valid regular")]
)
def test_a_selftest_of_nothing_is_an_error(sparkinfer, pattern, words):
    result = sparkinfer("selftest", "--backend", "cpu", "--only", pattern, status=1)
    assert words in result.stderr and pattern in result.stderr and not result.stdout


@pytest.mark.parametrize("preset", ["tiny-llama", "tiny-qwen35moe"])
@pytest.mark.parametrize("chats", [1, 3])
def test_bench_reports_medians(sparkinfer, synth, preset, chats):
    flags = ["--prompt", 40, "--generate", 8, "--depth", 20, "--chats", chats, "--json"]
    report = json.loads(sparkinfer("bench", synth(preset), *flags).stdout)
    for phase in ("prefill", "decode"):
        assert len(report[f"{phase}_runs"]) == 3
        assert report[f"{phase}_tok_s"] == np.median(report[f"{phase}_runs"]) > 0
    assert report["round_ms"] == pytest.approx(1000 * chats / report["decode_tok_s"])
    assert report["load_s"] > 0 and report["device_bytes"] > 0 and report["device"]
    assert list(report)[:4] == ["library", "backend", "device", "kernel_set"]


def test_bench_lists_give_a_report_for_each_size(sparkinfer, tiny_model):
    flags = ["bench", tiny_model, "--prompt", "5,40", "--chats", "1,3", "--depth", "0,20"]
    flags += ["--generate", 4, "--total-depth", 59, "--repeat", 1, "--stages"]
    reports = [json.loads(line) for line in sparkinfer(*flags, "--json").stdout.splitlines()]
    assert [(each["depth"], each["prompt"], each["chats"]) for each in reports] == [
        *[(0, 5, 1), (0, 40, 1), (0, 0, 1), (0, 0, 3)],
        *[(20, 5, 1), (20, 40, 1), (20, 0, 1)],
    ]
    for each in reports:
        assert bool(each["prefill_tok_s"]) == bool(each["prompt"]) != bool(each["decode_tok_s"])
    one, three = (
        sum(stage["bytes"] for stage in each["stages"] if stage["name"] == "attention")
        for each in reports[2:4]
    )
    assert three > 2 * one, "each chat reads its own cache"
    assert sparkinfer(*flags).stdout.count("tok/s") == len(reports)
    assert "'' is not a whole number" in sparkinfer(*flags, "--chats", "1,", status=2).stderr


def test_bench_makes_all_its_steps_under_a_schema_and_verifies_them(sparkinfer, synth, schema):
    flags = ["bench", synth("tiny-qwen35moe"), "--prompt", 0, "--generate", 40, "--depth", 20]
    flags += ["--chats", 8, "--repeat", 1, "--temperature", 1, "--verify", "--json"]
    assert json.loads(sparkinfer(*flags).stdout)["verified_bytes"] > 8 * 30
    report = json.loads(sparkinfer(*flags, "--schema", schema).stdout)
    assert report["replies"] >= 8 * 2 and report["decode_tok_s"] > 0


@pytest.mark.parametrize(("skip", "phase"), [("--prompt", "prefill"), ("--generate", "decode")])
def test_bench_stages(sparkinfer, tiny_model, skip, phase):
    flags = ["bench", tiny_model, "--prompt", 32, skip, 0, "--stages", "--bandwidth", 20]
    report = json.loads(sparkinfer(*flags, "--json").stdout)
    assert report[f"{phase}_tok_s"] is None
    read = sum(stage["bytes"] for stage in report["stages"])
    assert read == pytest.approx(tiny_model.stat().st_size, rel=0.2)
    for stage in report["stages"]:
        assert stage["us_each"] * stage["count"] == pytest.approx(stage["us_total"])
        assert stage["bandwidth_share"] * 20e3 * stage["us_total"] == pytest.approx(stage["bytes"])
    text = sparkinfer(*flags).stdout
    assert "GB/s" in text and all(stage["kernel"] in text for stage in report["stages"])
