"""A model's files that change while it loads, or afterwards. The models have random weights."""

import contextlib
import ctypes
import os
import shutil
from pathlib import Path

import pytest
import sparkinfer as binding
from checkpoints import Checkpoint, floats
from hub_fixtures import sharded_folder, split_gguf, tiny
from parts import part
from sparkinfer import _header as h
from sparkinfer._config import make_config
from sparkinfer._library import call, lib


class Files:
    """A model in a folder of its own. `victim` is the file that a test changes."""

    def __init__(self, folder, path, victim=None, **options):
        self.folder, self.path, self.victim = folder, path, Path(victim or path)
        self.options = {"backend": "cpu", "threads": 2} | options
        # An old time shows a later write even on a file system with a coarse clock.
        os.utime(self.victim, (0, 0))

    def load(self, **options):
        return binding.Model(self.path, **self.options | options)

    def load_while(self, change, is_due, config=None):
        """Through the C API, where the load waits for its progress callback."""
        changes = [change]

        def report(_user, done, total):
            if is_due(done, total) and changes:
                changes.pop()(self.victim)
            return 0

        config = config or make_config(self.options)
        config.progress = h.ProgressCallback(report)
        name, model = os.fsencode(self.path), ctypes.c_void_p()
        try:
            call(lib.model_load, name, len(name), config, model)
        finally:
            assert not changes
        lib.model_free(model)

    def are_mapped(self):
        return str(self.folder) in Path("/proc/self/maps").read_text()

    def are_open(self):
        targets = []
        for descriptor in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.append(descriptor.readlink())
        return any(self.folder in target.parents for target in targets)


@pytest.fixture(params=["gguf", "shards", "folder", "hfq", "drafter"])
def files(request, synth, tmp_path):
    gguf = synth("tiny-llama", "--type", "F16")
    if request.param == "gguf":
        return Files(tmp_path, shutil.copy(gguf, tmp_path))
    if request.param == "drafter":
        copy = shutil.copy(gguf, tmp_path)
        return Files(tmp_path, gguf, copy, draft="model", draft_path=copy, draft_width=3)
    if request.param == "hfq":
        return Files(tmp_path, Checkpoint(lambda _: floats).save_hfq(tmp_path / "model"))
    contents = split_gguf(tiny()) if request.param == "shards" else sharded_folder()
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    if request.param == "shards":
        return Files(tmp_path, tmp_path / min(contents), tmp_path / max(contents))
    return Files(tmp_path, tmp_path, tmp_path / "part-0.safetensors")


def truncate(path):
    os.truncate(path, 100)


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\xff" * path.stat().st_size)


def replace(path):
    path.with_name("other").write_bytes(b"other")
    path.with_name("other").replace(path)


def results(model):
    with model.context() as context:
        logits = context.eval([1, 2, 3]).tobytes()
    with model.chat() as chat:
        stream = chat.send(binding.Raw("a"), max_tokens=8, seed=1)
        return logits, [event.text for event in stream if isinstance(event, binding.Text)]


@pytest.mark.parametrize("change", [truncate, overwrite])
def test_a_change_after_the_load_has_no_effect(files, change):
    with files.load() as model:
        expected = results(model)
    with files.load() as model:
        assert not files.are_mapped() and not files.are_open()
        change(files.victim)
        assert results(model) == expected


MOMENTS = {
    "first": lambda done, _: done == 0,
    "midway": lambda done, total: done > total / 2,
    "last": lambda done, total: done == total,
}


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("change", [truncate, overwrite])
def test_a_change_during_the_load_is_an_error(files, change, moment):
    with pytest.raises(binding.Error, match="changed while it was being read") as caught:
        files.load_while(change, MOMENTS[moment])
    assert caught.value.status == h.Status.IO and str(files.victim) in str(caught.value)
    assert not files.are_open()


@pytest.mark.parametrize("change", [replace, Path.unlink])
def test_a_file_may_lose_its_name_during_the_load(files, change):
    files.load_while(change, MOMENTS["first"])


def test_mapping_gives_the_same_results(files):
    with files.load() as model:
        expected = results(model)
    with files.load(file_access="map") as model:
        assert files.are_mapped() and not files.are_open()
        assert results(model) == expected
    assert not files.are_mapped()


def test_a_zeroed_config_does_not_map(files):
    config, seen = make_config(files.options), []
    config.file_access = 0
    files.load_while(lambda _: seen.append(files.are_mapped()), MOMENTS["last"], config)
    assert seen == [False]


@part("slow")
def test_offloaded_weights_outlive_their_file(hybrid, build_dir, tmp_path):
    gpu = {"backend": "cuda", "module_directory": build_dir / "emulator"}
    files = Files(tmp_path, shutil.copy(hybrid, tmp_path), **gpu)
    least = binding.plan_memory(files.path, **gpu, memory_budget=1).needed_bytes
    files.options["memory_budget"] = least
    plan = binding.plan_memory(files.path, **files.options)
    assert plan.cpu_expert_layers + plan.cpu_layers > 0
    with files.load() as model:
        expected = results(model)
        assert not files.are_mapped()
        overwrite(files.victim)
        assert results(model) == expected
