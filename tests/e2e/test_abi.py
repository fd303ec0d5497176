"""The library against each release in tests/abi: its ABI, its header and its program."""

import platform
import re
import struct
import subprocess

import pytest
from conftest import ROOT

ABI = ROOT / "tests" / "abi"
RELEASES = sorted(path.name for path in ABI.iterdir() if path.is_dir())

pytestmark = pytest.mark.parametrize("release", RELEASES)


# Every struct starts with its size, so the report may have fields that were added at an end.
GROWTH = re.compile(
    r".* summary: .*|'struct sparkinfer_\w+.*' changed:|type size .*"
    r"|\d+ data member insertions?:|'.*', at offset \d+ .*|"
)


def dump(library, path):
    """As docs/testing.md makes a baseline."""
    options = ["--exported-interfaces-only", "--drop-private-types", "--no-show-locs"]
    options += ["--headers-dir", ROOT / "include", "--no-corpus-path", "--no-comp-dir-path"]
    path.write_bytes(subprocess.check_output(["abidw", *options, library]))
    return path


def find_breaks(baseline, current):
    command = ["abidiff", "--leaf-changes-only", "--harmless", "--no-added-syms", baseline, current]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode & 3 == 0, result.stderr
    return [line for line in result.stdout.splitlines() if not GROWTH.fullmatch(line.strip())]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this CPU is not x86-64")
def test_abidiff_finds_no_break(release, library, tmp_path):
    baseline = ABI / release / "libsparkinfer.abi"
    current = dump(library, tmp_path / "current.abi")
    assert find_breaks(baseline, current) == []

    def after_edit(pattern, replacement):
        text, count = re.subn(pattern, replacement, baseline.read_text())
        assert count > 0
        (tmp_path / "edited.abi").write_text(text)
        return find_breaks(tmp_path / "edited.abi", current)

    assert after_edit("'(top|min)_p'", lambda name: "'min_p'" if name[1] == "top" else "'top_p'")
    assert after_edit("sparkinfer_chat_stop", "sparkinfer_chat_halt")
    assert not after_edit(r"<data-member.*\n.*'rank_timeout_ms'.*\n.*</data-member>", "")


# It was 0, which is what a zeroed config has. Programs that pass 0 now get the safe default.
RENUMBERED = {"0.1": ["SPARKINFER_FILE_ACCESS_MAP"]}


def test_every_constant_keeps_its_value(release, tmp_path):
    frozen = (ABI / release / "sparkinfer.h").read_text()
    names = re.findall(r"\b(SPARKINFER_\w+) =\s", frozen)
    names += re.findall(r"#define (SPARKINFER_(?!API|VERSION)\w+) ", frozen)
    names = [name for name in names if name not in RENUMBERED.get(release, [])]
    prints = "".join(f'printf("{name} %lld\\n", (long long){name});' for name in names)
    source = f"#include <stdio.h>\n#include <sparkinfer.h>\nint main(void) {{ {prints} }}"

    def values(folder):
        command = ["cc", "-xc", "-", "-I", folder, "-o", tmp_path / "print"]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output([tmp_path / "print"], text=True).splitlines()

    assert len(names) > 70 and values(ROOT / "include") == values(ABI / release)


def test_its_program_runs(release, library, tiny_model, tmp_path):
    # The program of 0.1 expects a default context of 8,192, and the default is the model's own.
    model, key = tmp_path / "model.gguf", b"llama.context_length" + struct.pack("<I", 4)
    before, after = tiny_model.read_bytes().split(key)
    model.write_bytes(before + key + struct.pack("<I", 8192) + after[4:])
    client, source = tmp_path / "client", ABI / release / "client.c"
    subprocess.run(
        ["cc", source, library, f"-Wl,-rpath,{library.parent}", "-o", client], check=True
    )
    result = subprocess.run([client, model, tmp_path / "chat"], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "xxx", "")
