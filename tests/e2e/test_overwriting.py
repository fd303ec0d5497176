"""What `--save` and `--out` may replace, and what they leave alone."""

# It imports fixtures.
# ruff: noqa: F811

import os
import resource
import shutil
import signal

import pytest
from chat_file_format import read_sections, write_sections
from hub_fixtures import (  # noqa: F401
    GGUF,
    blob,
    cache,
    environment,
    hub,
    sharded_folder,
    split_gguf,
    tiny,
    weights,
)


@pytest.fixture
def save(sparkinfer, dense):
    def run(path, model=dense, **options):
        flags = ["--prompt", "a", "--max-tokens", 2, "--backend", "cpu", "--save", path]
        return sparkinfer("run", model, *flags, **options).stderr

    return run


@pytest.fixture
def refused_out(sparkinfer):
    """Checks that the file stays as it is, and gives the message."""

    def run(model, out, *flags, tokens="-", env=None):
        before = out.read_bytes()
        command = ["logits", model, "--tokens", tokens, "--out", out, "--backend", "cpu", *flags]
        message = sparkinfer(*command, stdin="1", status=1, env=env).stderr
        assert out.read_bytes() == before and f"cannot write over {out}" in message
        return message

    return run


def write_files(folder, files):
    folder.mkdir()
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("content", [b"my only copy", b"\n", b"\x89PNG\r\n\x1a\n", bytes(100)])
@pytest.mark.parametrize("name", ["notes", "link"])
def test_a_save_refuses_what_is_no_chat(save, tmp_path, content, name):
    (tmp_path / "notes").write_bytes(content)
    (tmp_path / "link").symlink_to("notes")
    assert f"'{tmp_path / name}': it is not a chat file" in save(tmp_path / name, status=1)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * 2


def test_a_save_refuses_the_models_own_file(save, dense, tmp_path):
    model = shutil.copyfile(dense, tmp_path / "model.gguf")
    assert "not a chat file" in save(model, model, status=1)
    assert model.read_bytes() == dense.read_bytes()


@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"",
        lambda data: data[:5],
        lambda data: data[:8] + data[:7:-1],
        lambda data: write_sections(read_sections(data), version=2),
    ],
    ids=["empty", "cut off", "damaged", "later version"],
)
def test_a_save_replaces_a_chat_that_cannot_be_read(save, tmp_path, change):
    chat = tmp_path / "chat"
    save(chat)
    chat.write_bytes(change(chat.read_bytes()))
    save(chat)
    assert b'"user"' in read_sections(chat.read_bytes())[0]["content"]


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("before", [[], ["chat"]])
def test_a_killed_save_leaves_no_file_where_the_system_allows(save, tmp_path, before):
    def die_at_a_write():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

    for name in before:
        save(tmp_path / name)
    save(tmp_path / "chat", status=-signal.SIGXFSZ, preexec_fn=die_at_a_write)
    left = sorted(path.name[:12] for path in tmp_path.iterdir())
    assert left == (before if has_unnamed_files(tmp_path) else [".sparkinfer-", *before])


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_logits_spare_the_model_under_any_name(refused_out, dense, tmp_path, link):
    model = out = shutil.copyfile(dense, tmp_path / "model.gguf")
    if link:
        link(model, out := tmp_path / "out")
    assert "a file of the model" in refused_out(model, out)


def test_logits_spare_the_drafter_and_the_tokens(refused_out, dense, tmp_path):
    drafter = shutil.copyfile(dense, tmp_path / "drafter.gguf")
    assert "a file of the drafter" in refused_out(dense, drafter, "--draft", drafter)
    (tmp_path / "ids").write_text("1")
    assert "the file of tokens" in refused_out(dense, tmp_path / "ids", tokens=tmp_path / "ids")


def test_logits_spare_every_part_of_a_split_model(refused_out, tmp_path):
    parts = sorted(write_files(tmp_path / "split", split_gguf(tiny())).iterdir())
    for part in parts:
        refused_out(parts[0], part)


def test_logits_spare_a_folders_files_but_may_go_beside_them(sparkinfer, refused_out, tmp_path):
    folder = write_files(tmp_path / "model", sharded_folder())
    for path in folder.iterdir():
        refused_out(folder, path)
    for tokens in ("1", "1 2"):
        sparkinfer("logits", folder, "--tokens", "-", "--out", folder / "logits", stdin=tokens)
    assert (folder / "logits").stat().st_size == 2 * 256 * 4


def test_logits_spare_a_downloaded_model(sparkinfer, refused_out, environment, blob):
    sparkinfer("info", GGUF, "--plan", env=environment)
    refused_out(GGUF, blob, env=environment)
