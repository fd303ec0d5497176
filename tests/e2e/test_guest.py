"""The library in unusual hosts, which must each see what a plain one does.

Every host also has its own PCRE2, zstd, xxHash and utf8proc, which end it if they are called.
"""

import json
import os
import subprocess

import pytest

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


@pytest.mark.parametrize("way", ["locale", "small-stack"])
@pytest.mark.parametrize("name", REQUESTS)
def test_a_host_changes_no_result(host, name, way):
    request, expected = REQUESTS[name]
    plain = host("plain", **request)
    assert expected in plain.partition('{"architecture"')[0]
    assert host(way, **request) == plain


def test_the_library_can_be_closed_and_opened_again(host):
    assert host("reopen") == 10 * host("plain")
