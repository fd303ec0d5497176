"""The desktop sample, built against the installed package and driven under Xvfb."""

import json
import os
import shutil

from outside import HERE, ROOT, cmake_build, run
from parts import part

pytestmark = part("packages")


def thinking_copy(model, folder):
    """The same weights, with a template that leaves every reply inside a think block."""
    shutil.copytree(model, folder, copy_function=os.symlink)
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_text())
    config["chat_template"] += "{% if add_generation_prompt %}<think>\n{% endif %}"
    path.unlink()
    path.write_text(json.dumps(config))
    return folder


def test_the_window(prefix, real_model, tmp_path):
    sample = shutil.copytree(ROOT / "samples/desktop", tmp_path / "sample")
    build = tmp_path / "build"
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSAMPLE={sample}"]
    cmake_build(HERE / "desktop", build, *options)
    env = {
        "QT_QPA_PLATFORM": "xcb",
        "XDG_RUNTIME_DIR": tmp_path,
        "TEST_MODEL": real_model,
        "TEST_THINKING_MODEL": thinking_copy(real_model, tmp_path / "thinking"),
    }
    assert "SUCCESS" in run("xvfb-run", "--auto-servernum", build / "window_test", env=env)
