"""The library in unusual hosts, which must each see what a plain one does.

Every host also has its own PCRE2, zstd, xxHash and utf8proc, which end it if they are called.
"""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest
from parts import part
from test_gpu import target  # noqa: F401
from test_vulkan import device, lavapipe  # noqa: F401

MESSAGES = [{"role": "user", "content": "Größe 1.5", "weight": 0.25}]
TEMPLATE = "{{ messages[0].content }}"


def nested(depth, wrap, core):
    return core if depth == 0 else wrap(nested(depth - 1, wrap, core))


def raising(expression):
    return "{{ raise_exception(" + expression + ") }}"


NUMBERS = (
    "messages[0].weight * 2.5, '1.5' | float, '%.2f' % 1.5, 1.25 | round(1), messages | tojson"
)
DEEP_LIST = nested(60, lambda inner: [inner], 1)
DEEP_SCHEMA = nested(60, lambda inner: {"type": "array", "items": inner}, {"type": "number"})
WRAPPED = "{% set s = namespace(v=1) %}{% for _ in range(120) %}{% set s.v = [s.v] %}{% endfor %}"
# What a request has besides the defaults, and a part of what the host then prints.
REQUESTS = {
    "reply": ({}, "\nreplied\n"),
    "fractions in a schema": ({"schema": {"const": [1.5, 0.001]}}, "0.001]\nreplied\n"),
    "fractions in a template": (
        {"template": raising(f"[{NUMBERS}] | string")},
        "0.625, 1.5, '1.50'",
    ),
    "endless recursion": (
        {"template": "{% macro f(n) %}{{ [f(n + 1)] | join }}{% endmacro %}{{ f(0) }}"},
        "recurses too deeply",
    ),
    "deep syntax": ({"template": "{{ " + "(" * 500 + "1" + ")" * 500 + " }}"}, "nested too deeply"),
    "deep value": (
        {"template": WRAPPED + "{{ s.v | tojson | length }}{{ s.v == s.v }}"},
        "replied",
    ),
    "deep message": ({"messages": [MESSAGES[0] | {"extra": DEEP_LIST}]}, "\nreplied\n"),
    "deep schema": ({"schema": DEEP_SCHEMA}, "\nreplied\n"),
}


@pytest.fixture(scope="module")
def comma_locale(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locale")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", folder / "de_DE.UTF-8"], check=True)
    return {"LOCPATH": str(folder), "LC_ALL": "de_DE.UTF-8"}


@pytest.fixture
def host(build_dir, synth, comma_locale, tmp_path):
    def run(way, template=TEMPLATE, messages=MESSAGES, schema=True):
        files = [build_dir / "lib" / "libsparkinfer.so", synth("tiny-qwen35moe"), tmp_path / "chat"]
        request = [template, json.dumps(messages), json.dumps(schema)]
        command = [build_dir / "bin" / "test_host", *files, way, *request]
        result = subprocess.run(command, capture_output=True, env=os.environ | comma_locale)
        assert (result.returncode, result.stderr) == (0, b"")
        return result.stdout.decode()

    return run


@pytest.mark.parametrize("way", ["locale", "small-stack", "traps", "rounding"])
@pytest.mark.parametrize("name", REQUESTS)
def test_a_host_changes_no_result(host, name, way):
    request, expected = REQUESTS[name]
    plain = host("plain", **request)
    assert expected in plain.partition('{"architecture"')[0]
    assert host(way, **request) == plain


def test_the_library_can_be_closed_and_opened_again(host):
    assert host("reopen") == 10 * host("plain")


def test_a_forked_child_gets_errors_and_the_parent_goes_on(host):
    assert host("fork") == host("plain")


def check_threads_block_signals(program, model, *flags, env=None):
    command = [program, "chat", model, "--max-tokens=4", "--threads=3", "--context=64", *flags]
    environment = os.environ | {name: str(value) for name, value in (env or {}).items()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        process.stdin.write(b"a\n")
        process.stdin.flush()
        assert process.stdout.readline()
        masks = {
            int(task.name): int(re.search(r"SigBlk:\s+(\w+)", (task / "status").read_text())[1], 16)
            for task in Path(f"/proc/{process.pid}/task").iterdir()
        }
        process.communicate()

    def blocks(mask, name):
        return bool(mask >> (signal.Signals[name] - 1) & 1)

    assert not blocks(masks.pop(process.pid), "SIGTERM") and masks
    for name in ["SIGINT", "SIGTERM", "SIGCHLD", "SIGALRM", "SIGUSR1"]:
        assert all(blocks(mask, name) for mask in masks.values()), name
    assert not any(blocks(mask, "SIGSEGV") for mask in masks.values())


@pytest.mark.parametrize("flags", [[], ["--device=0,0", "--split=tensor"]])
def test_the_threads_take_no_signal(program, synth, flags):
    check_threads_block_signals(
        program, synth("tiny-llama", "--type", "Q8_0"), "--backend=cpu", *flags
    )


def test_cudas_threads_take_no_signal(program, dense, target):  # noqa: F811
    check_threads_block_signals(program, dense, *target.flags)


@part("vulkan")
def test_vulkans_threads_take_no_signal(program, dense, device):  # noqa: F811
    # The validation layers start a thread of their own at the first submission.
    env = {name: value for name, value in device.env.items() if name != "VK_INSTANCE_LAYERS"}
    check_threads_block_signals(program, dense, "--backend=vulkan", env=env)
