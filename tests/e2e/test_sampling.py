"""The publisher's defaults for sampling, and which tokens the penalties count."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sparkinfer as si
import synth_gguf
from backend_checks import info_of

LIBRARY = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0, "repetition_penalty": 1}
LIBRARY |= {"presence_penalty": 0, "frequency_penalty": 0, "penalty_window": 64}
WHOLE_CONTEXT = 1 << 30


@pytest.fixture
def published(tmp_path):
    """Writes a GGUF with these keys under general.sampling."""

    def write(**keys):
        model = synth_gguf.build(synth_gguf.preset("tiny-llama", ["layers=1"]), None)
        model.meta |= {f"general.sampling.{name}": value for name, value in keys.items()}
        with (tmp_path / "model.gguf").open("wb") as file:
            synth_gguf.write(model, file, 1)
        return tmp_path / "model.gguf"

    return write


@pytest.fixture
def folder_with(real_model, tmp_path):
    def write(config):
        folder = shutil.copytree(
            real_model, tmp_path / "model", copy_function=lambda a, b: Path(b).symlink_to(a)
        )
        (folder / "generation_config.json").unlink()
        (folder / "generation_config.json").write_text(json.dumps(config))
        return folder

    return write


def test_a_ggufs_values_apply_field_by_field(sparkinfer, published, dense):
    model = published(temp=1.5, top_k=20, top_p=0.8, penalty_repeat=1.3, penalty_last_n=7)
    values = {
        "temperature": 1.5,
        "top_k": 20,
        "top_p": 0.8,
        "repetition_penalty": 1.3,
        "penalty_window": 7,
    }
    assert info_of(sparkinfer, dense)["sampling"] == LIBRARY
    assert info_of(sparkinfer, model)["sampling"] == LIBRARY | values

    def from_the_program(path, **settings):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
        return sparkinfer(
            "run", path, "--prompt", "a", "--seed=1", "--max-tokens=40", "--backend=cpu", *flags
        ).stdout

    def from_a_fork(path, **settings):
        with si.Model(path, backend="cpu") as loaded, loaded.chat() as chat, chat.fork() as fork:
            return fork.send("a", seed=1, max_tokens=40, **settings).result().text

    def from_a_context(path, **settings):
        with si.Model(path, backend="cpu") as loaded, loaded.context() as context:
            return list(context.generate([1], 40, seed=1, **settings))

    for reply in [from_the_program, from_a_fork, from_a_context]:
        assert reply(model) == reply(dense, **values) != reply(dense)
        # The library's own default is a choice like any other.
        assert (
            reply(model, temperature=0.7)
            == reply(dense, **values | {"temperature": 0.7})
            != reply(model)
        )


@pytest.mark.parametrize(
    "config, values",
    [
        ({"do_sample": False, "temperature": 0.6}, {"temperature": 0}),
        ({"temperature": 0.6, "top_k": -1, "top_p": None}, {"temperature": 0.6, "top_k": 0}),
        (
            {"do_sample": True, "presence_penalty": 1.5, "min_p": 0.05},
            {"presence_penalty": 1.5, "min_p": 0.05},
        ),
        (
            {"repetition_penalty": 1.05},
            {"repetition_penalty": 1.05, "penalty_window": WHOLE_CONTEXT},
        ),
    ],
)
def test_a_folders_values(folder_with, config, values):
    with si.Model(folder_with(config), vocabulary_only=True) as model:
        assert model.describe()["sampling"] == LIBRARY | values


@pytest.mark.parametrize(
    "config, words", [({"top_p": 95}, "default top_p is 95"), ({"top_k": "all"}, "top_k is not")]
)
def test_a_value_that_cannot_be_used_is_named(folder_with, config, words):
    with pytest.raises(si.BadModelError, match=words):
        si.Model(folder_with(config), vocabulary_only=True)


@pytest.mark.parametrize("draft", [None, "ngram"])
def test_presence_and_frequency_count_the_whole_reply_and_nothing_else(dense, draft):
    """The prompt has each token that the model likes, and the reply outlasts the window."""
    settings = {"temperature": 0, "presence_penalty": 0.4, "frequency_penalty": 0.7}
    settings |= {"repetition_penalty": 1.5, "penalty_window": 5}
    prompt, reply = list(range(500)), []
    with si.Model(dense, backend="cpu", draft=draft) as model, model.context() as context:
        logits = context.eval(prompt)[-1]
        for _ in range(90):
            recent, uses = (prompt + reply)[-5:], np.bincount(reply, minlength=len(logits))
            logits[recent] = np.where(
                logits[recent] > 0, logits[recent] / 1.5, logits[recent] * 1.5
            )
            reply.append(int(np.argmax(logits - 0.4 * (uses > 0) - 0.7 * uses)))
            logits = context.eval(reply[-1:])[-1]

        context.reset()
        context.eval(prompt[:300], logit_rows=0)
        assert list(context.generate(prompt[300:], 90, **settings)) == reply
        with model.chat() as chat:
            options = {"max_tokens": 90, "ignore_end": True, "logprobs": True}
            events = chat.send(si.Raw(prompt), **options, **settings).result().logprobs
            assert [event.token for event in events] == reply
