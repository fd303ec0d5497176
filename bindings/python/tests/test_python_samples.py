import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


def test_the_tool_sample_calls_its_tool_and_answers(python, real_model, tmp_path):
    for file in real_model.iterdir():
        (tmp_path / file.name).symlink_to(file)
    shutil.copy(ROOT / "bindings" / "testdata" / "tools.jinja", tmp_path / "chat_template.jinja")
    output = python(ROOT / "samples" / "tools.py", tmp_path, "What is 12 times 34?")
    call = re.fullmatch(r"multiply\((-?\d+), (-?\d+)\) = (-?\d+)\n(.*)", output, re.S)
    assert int(call[3]) == int(call[1]) * int(call[2])
    assert call[4].strip()


def test_the_benchmarks_programs_stream_the_same_text(python, build_dir, tiny_model, tmp_path):
    if not shutil.which("go"):
        pytest.skip("Go is not on the PATH, where scripts/test puts it")
    flags = ["--build", build_dir, "--programs", tmp_path, "--tokens=30", "--rounds=1"]
    table = python(ROOT / "bindings" / "benchmark" / "compare.py", tiny_model, *flags)
    names = [line[:14].strip() for line in table.splitlines()[1:]]
    assert names == ["C", "Python", "Python async", "Go"]
