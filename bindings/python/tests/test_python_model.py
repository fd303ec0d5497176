"""Models and contexts, against the program as the reference."""

import json
import logging
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import sparkinfer
from sparkinfer import InvalidArgumentError, Model, Raw


def test_facts_are_the_programs(tiny_model, cli):
    flags = ["--backend", "cpu", "--context", 96, "--kv", "q8", "--disable", "epilogue_q8"]
    expected = json.loads(cli("info", tiny_model, *flags, "--threads", 1, "--json").stdout)
    options = {"context_length": 96, "kv_type": "q8", "disable_paths": ["epilogue_q8"]}
    with Model(tiny_model, backend="cpu", threads=1, **options) as model:
        assert model.describe() == expected
        for name in {*model.info.__slots__} - {"capabilities", "chat_template"}:
            assert getattr(model.info, name) == expected[name]
        paths = {name: {"state": p.state, "reason": p.reason} for name, p in model.paths.items()}
    assert paths == expected["paths"]
    assert list(paths) == sparkinfer.kernel_paths()
    assert paths["epilogue_q8"]["state"] == "off"


def test_the_memory_plan_is_that_of_the_loaded_model(tiny_model):
    options = {"backend": "cpu", "threads": 2, "devices": [0, 0], "split": "layers"}
    plan = sparkinfer.plan_memory(tiny_model, **options)
    with Model(tiny_model, **options) as model:
        assert plan.fits and plan.device_bytes == model.info.device_bytes
        assert len(model.describe()["placement"]) == 2
    assert sparkinfer.plan_memory(tiny_model, chats=2, **options).device_bytes > plan.device_bytes
    tight = sparkinfer.plan_memory(tiny_model, memory_budget=4096, offload="none", **options)
    assert not tight.fits and tight.needed_bytes > tight.available_bytes == 4096


def test_text_with_nuls_that_outgrows_the_first_buffer(model, tiny_model, cli, tmp_path):
    text = "a\0b é😀\r\n" * 4000
    (tmp_path / "text").write_bytes(text.encode())
    tokens = model.tokenize(text)
    expected = cli("tokenize", tiny_model, "--file", tmp_path / "text").stdout
    assert tokens == list(map(int, expected.split()))
    assert model.detokenize(np.array(tokens)) == text
    assert (model.tokenize(""), model.detokenize([])) == ([], "")
    pieces = [model.token_bytes(token) for token in model.tokenize("é😀")]
    assert b"".join(pieces).decode() == "é😀" and len(pieces) > 2
    assert model.tokenize("<|im_end|>", parse_control=True) == [511]


def test_prompts(model):
    text = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
    assert model.prompt_text("hi") == text
    assert model.prompt_text(b'\xef\xbb\xbf[{"role": "user",\r\n"content": "hi"}]') == text
    assert model.prompt_tokens("hi") == model.tokenize(text, parse_control=True)
    assert model.prompt_tokens(Raw(range(3))) == [0, 1, 2]
    template = "{{ enable_thinking }} {{ tools[0].function.name }}"
    tools = [{"type": "function", "function": {"name": "f"}}]
    assert model.prompt_text("", chat_template=template, think=False, tools=tools) == "False f"


def test_logits_are_the_programs(model, tiny_model, cli, tmp_path):
    tokens = [3, 1, 4, 1, 5, 9, 2]
    flags = ["--backend", "cpu", "--tokens", "-", "--out", tmp_path / "logits"]
    cli("logits", tiny_model, *flags, stdin=json.dumps(tokens))
    expected = np.fromfile(tmp_path / "logits", np.float32).reshape(7, 512)
    with model.context() as context:
        assert context.eval(tokens[:2], logit_rows=0).shape == (0, 512)
        np.testing.assert_array_equal(context.eval(tokens[2:6], logit_rows=3), expected[3:6])
        np.testing.assert_array_equal(context.eval(tokens[6:]), expected[6:], strict=True)
        assert context.length == 7
        context.reset()
        assert context.generate(tokens, 1, temperature=0) == [expected[-1].argmax()]
        assert context.generate([1], 3, logit_bias={7: 1000}) == [7, 7, 7]
        assert sum(stage.bytes for stage in context.profile([1]) if stage.name and stage.kernel)


def test_progress_runs_on_the_calling_thread(tiny_model):
    calls = []
    Model(tiny_model, progress=lambda *sizes: calls.append((threading.get_ident(), *sizes))).close()
    assert {thread for thread, *_ in calls} == {threading.get_ident()}
    assert calls[-1][1] == calls[-1][2] > 0


def test_the_library_logs_through_logging(tiny_model, caplog):
    with caplog.at_level(logging.DEBUG, "sparkinfer"), Model(tiny_model):
        assert caplog.records[0].levelno == logging.INFO
        assert caplog.messages[0].startswith("using ")


def test_devices():
    cpu = sparkinfer.list_devices()[0]
    assert (cpu.backend, cpu.available) == ("cpu", True)
    assert cpu.name and cpu.total_bytes >= cpu.free_bytes > 0


def test_selftest():
    checks = sparkinfer.selftest(backend="cpu", only="^norm/")
    assert checks and all(check.passed and check.name.startswith("norm/") for check in checks)
    with pytest.raises(InvalidArgumentError, match="no check has a name"):
        sparkinfer.selftest(backend="cpu", only="nothing")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"threads": 2**32 + 1}, InvalidArgumentError, "threads is out of range"),
        ({"memory_budget": -1}, InvalidArgumentError, "memory_budget is out of range"),
        ({"devices": [2**32]}, InvalidArgumentError, "device is out of range"),
        ({"context_length": 1.5}, TypeError, "context_length must be an integer"),
        ({"backend": "tpu"}, InvalidArgumentError, "'tpu', but must be one of auto, cpu"),
        ({"enable_paths": ["fast"]}, InvalidArgumentError, "'fast'; there are epilogue_q8"),
        ({"module_directory": "a\0b"}, InvalidArgumentError, "NUL"),
        ({"context": 8}, TypeError, "unknown option 'context'"),
        ({"memory_budget": 1}, sparkinfer.OutOfMemoryError, "budget"),
    ],
)
def test_bad_options(tiny_model, options, error, words):
    with pytest.raises(error, match=words):
        Model(tiny_model, **options)


def test_bad_files(tiny_model):
    with pytest.raises(OSError, match="absent.gguf") as raised:
        Model("absent.gguf")
    assert raised.value.status == sparkinfer.Status.IO
    with pytest.raises(sparkinfer.BadModelError):
        Model(__file__)
    with pytest.raises(InvalidArgumentError, match="NUL"):
        Model(f"{tiny_model}\0.txt")


def test_bad_tokens_change_nothing(model):
    with model.context() as context:
        for tokens in ([2**32 + 1], [-1], [512], np.array([2**40])):
            with pytest.raises(InvalidArgumentError):
                context.eval(tokens)
        for tokens in (b"\1\0\0\0", "1", [1.0], None):
            with pytest.raises(TypeError):
                context.eval(tokens)
        for rows in (-1, 2, 2**64 + 1):
            with pytest.raises(InvalidArgumentError, match="logit_rows"):
                context.eval([1], logit_rows=rows)
        with pytest.raises(sparkinfer.ContextFullError):
            context.generate([1], 2**60)
        assert context.length == 0


WHICH_LIBRARY = """
    try:
        sparkinfer.library_version()
        print(next(l.split()[-1] for l in open("/proc/self/maps") if "libsparkinfer.so" in l))
    except sparkinfer.LibraryNotFoundError as error:
        print(error)
"""


def test_a_carried_library_comes_first(python, library, tmp_path):
    shutil.copytree(Path(sparkinfer.__file__).parent, tmp_path / "sparkinfer")
    (tmp_path / "sparkinfer" / "lib").mkdir()
    carried = shutil.copy(library, tmp_path / "sparkinfer" / "lib")
    assert python(WHICH_LIBRARY, env={"PYTHONPATH": tmp_path}).strip() == carried


def test_the_working_directory_is_not_searched(python, library, tmp_path):
    shutil.copy(library, tmp_path / "libsparkinfer.so.0")
    env = {"SPARKINFER_LIBRARY": None, "LD_LIBRARY_PATH": None}
    assert str(tmp_path) not in python(WHICH_LIBRARY, env=env, cwd=tmp_path)
    assert str(tmp_path) in python(WHICH_LIBRARY, env=env | {"LD_LIBRARY_PATH": tmp_path})
    assert "absent.so" in python(WHICH_LIBRARY, env={"SPARKINFER_LIBRARY": "/absent.so"})


def test_a_download_reports_to_its_own_callback(tiny_model, monkeypatch):
    def fetch_model(name, vocabulary_only, progress):
        progress(5, 10)
        return tiny_model

    monkeypatch.setattr(sparkinfer._model, "fetch_model", fetch_model)
    reports = []
    options = {"backend": "cpu", "download_progress": lambda *report: reports.append(report)}
    Model("hf:owner/repo", progress=lambda *_: None, **options).close()
    assert reports == [(5, 10)]
