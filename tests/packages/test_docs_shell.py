"""Runs each shell example of the README and the docs in bash, in a copy of the checkout.

MODEL has random weights, and a GPU is the emulator. Each command must succeed as it is written,
unless one of the tables below says otherwise.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from e2e.mock_hub import REPOSITORY, MockHub
from outside import HERE, QUESTION, ROOT, run
from pages import blocks, examples

NOT_RUN = {
    "scripts/deps --all": "CI itself",
    "scripts/test": "CI itself",
    "scripts/test quick": "a part of CI",
    "scripts/test gpu": "a job of its own",
    "sudo apt-get install qt6-base-dev": "installs a system package",
    "SPARKINFER_TEST_MODULES=$PWD/build-test/lib build-test/bin/test_speculation": "needs a GPU",
}
PLACEHOLDERS = {
    r"\[MODEL\]|\bMODEL\b": "model.gguf",
    r"\bFILE\b": "notes.txt",
    r"\bN\b": "256",
    r"\bCHECKOUT\b": ".",
    r"hf:\S+": f"hf:{REPOSITORY}",
}
# One layer of the delta rule, whose cost does not grow with the depth, and an MTP head.
SIZES = "layers=1 mtp=1 embd=128 ff=128 heads=1 kv_heads=1 k_heads=1 v_heads=1"
SMALL = [f"--set={size}" for size in SIZES.split()]
STAND_IN = "LD_LIBRARY_PATH=build-test/hip-stand-in SPARKINFER_TEST_HIP_CARDS=gfx1201"
REFERENCE = "tests/golden/smollm2-135m-instruct.npz"
# Patterns and their replacements, in this order.
ADAPTED = {
    # These need a GPU.
    r"^sparkinfer bench .* --backend hip": r"\g<0> --prompt 2 --generate 2 --repeat 1",
    r"^sparkinfer .* --backend hip": rf"{STAND_IN} \g<0>",
    r"(bench_rounds .*) build-test/lib$": r"\1",
    r"(compare_path.py .*) --backend cuda": r"\1 --backend cuda --modules build-test/emulator",
    # A whole self-test under an emulator takes minutes, and tests/e2e has them.
    r"selftest (?=--backend (cuda|hip)(?!.*--only))": "selftest --only ^norm/ ",
    # The tiny model's own template has no tools.
    r"^sparkinfer .* --tools .*": r"\g<0> --template tests/chat_files/drops_thinking.jinja",
    # It would be 22 GB.
    r".*/synth_gguf.py .*": rf"\g<0> {' '.join(SMALL)} --set=experts=8 --set=vocab=512",
    # Without a saved reference it needs PyTorch.
    r"(compare_transformers.py \S+) FOLDER": rf"\1 folder --reference {REFERENCE}",
    # The server must run until it is ended, on a port that is free.
    r"^(sparkinfer serve .*) 8080": r"timeout --preserve-status 5 \1 0",
    # The window must stay open until it is ended.
    r"^\S+/sparkinfer-desktop .*": r"timeout 1 \g<0> || test $? = 124",
}
BUILDS = re.compile(r"^(cmake -S \. |scripts/run)", re.MULTILINE)


def commands(block):
    lines = re.sub(r"\s+# .*", "", block.replace("\\\n", "")).replace(" && ", "\n").splitlines()
    return [" ".join(line.split()) for line in lines if line.strip()]


def adapt(command):
    for pattern, replacement in (PLACEHOLDERS | ADAPTED).items():
        command = re.sub(pattern, replacement, command)
    return command


def clone(repository, folder):
    run("git", "clone", repository, folder)
    (folder / ".venv").symlink_to(ROOT / ".venv")
    return folder


@pytest.fixture(scope="module")
def unbuilt(repository, rebuild, tmp_path_factory):
    """For the examples that build, which they do from the cache and without the GPU modules."""
    options, env = rebuild
    folder = clone(repository, tmp_path_factory.mktemp("unbuilt"))
    options = [*options, *(f"-DSPARKINFER_{name}=OFF" for name in ["CUDA", "HIP", "VULKAN"])]
    run("cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options, env=env)
    return folder


@pytest.fixture
def built(repository, build_dir, prefix, tmp_path):
    """For the others, with the finished build and its installation in the home folder."""
    (tmp_path / "sparkinfer").symlink_to(prefix)
    folder = clone(repository, tmp_path / "checkout")
    for name in ["build", "build-test"]:
        (folder / name).symlink_to(build_dir)
    return folder


@pytest.fixture(scope="module")
def inputs(synth, real_model, tmp_path_factory):
    """The files that the examples name."""
    folder = tmp_path_factory.mktemp("inputs")
    for name, source in {
        "model.gguf": synth("tiny-qwen35", *SMALL),
        "app.c": HERE / "app/ask.c",
        "notes.txt": ROOT / "tests/tools/compare_text.txt",
        "person.json": ROOT / "tests/constraint/person.json",
        "schema.json": ROOT / "tests/constraint/person.json",
    }.items():
        shutil.copy(source, folder / name)
    (folder / "chat.json").write_text(json.dumps([{"role": "user", "content": QUESTION}]))
    (folder / "tools.json").write_text('[{"type": "function", "function": {"name": "clock"}}]')
    (folder / "go.mod").write_text("module example\n")
    (folder / "tests/abi/VERSION").mkdir(parents=True)
    (folder / "folder").symlink_to(real_model)
    return folder


RUNNABLE = [each for each in examples("sh") if set(commands(each.values[0])) - NOT_RUN.keys()]


@pytest.mark.parametrize("block", RUNNABLE)
def test_shell(block, request, inputs, rebuild, modules, tmp_path):
    if "--backend hip" in block and "libsparkinfer-hip.so" not in modules:
        pytest.skip("this build has no HIP module")
    folder = request.getfixturevalue("unbuilt" if BUILDS.search(block) else "built")
    (folder / "folder").unlink(missing_ok=True)
    shutil.copytree(inputs, folder, symlinks=True, dirs_exist_ok=True)
    script = [adapt(command) for command in commands(block) if command not in NOT_RUN]
    search = [folder / "build/bin", Path(sys.executable).parent, os.environ["PATH"]]
    with MockHub({"model.gguf": (inputs / "model.gguf").read_bytes()}) as hub:
        env = rebuild[1] | {
            "HOME": tmp_path,
            "PATH": os.pathsep.join(map(str, search)),
            "CMAKE_GENERATOR": "Ninja",
            "QT_QPA_PLATFORM": "offscreen",
            "HF_ENDPOINT": hub.url,
            "HF_HUB_CACHE": tmp_path / "hub",
            "HF_HUB_OFFLINE": 0,
            "no_proxy": "127.0.0.1",
        }
        # Each command has a line of input, for those that chat.
        lines = [f"{{ {command}; }} <<< Hello" for command in script]
        run("bash", "-o", "pipefail", "-exc", "\n".join(lines), env=env, cwd=folder)


def test_each_exception_has_its_example():
    written = [command for block in blocks("sh") for command in commands(block)]
    assert NOT_RUN.keys() <= set(written)
    for pattern in PLACEHOLDERS | ADAPTED:
        assert any(re.search(pattern, command) for command in written), pattern
