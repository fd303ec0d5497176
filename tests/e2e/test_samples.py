"""The C samples, with a real model."""

import re
import subprocess

from conftest import TEMPLATE


def test_the_minimal_sample(build_dir, real_model, tmp_path):
    def minimal(model):
        command = [build_dir / "bin" / "minimal", model, "Say hello."]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    answered = minimal(real_model)
    assert answered.returncode == 0 and re.search("[A-Za-z]{2}", answered.stdout)
    refused = minimal(tmp_path / "absent.gguf")
    assert refused.returncode == 1 and "absent.gguf" in refused.stderr


def test_the_tools_sample(build_dir, real_model, tmp_path):
    """The real model's own template has no tool calls, so it gets ours."""
    for path in real_model.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "chat_template.jinja").write_text(TEMPLATE.read_text())
    command = [build_dir / "bin" / "tools", tmp_path, "What time is it?"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert re.match(r"current_time\(\{\s*\}\): \d{4}-\d\d-\d\d \d\d:\d\d UTC\n", result.stderr)
