"""The drafters' plans against NumPy, with random weights, and what is refused at load.

A faulty drafter only lowers acceptance, so no test of speculation's text would notice one.
The hidden states are checked first, and the drafter's reference is then fed the same ones.
"""

import contextlib
import functools
import json
import shutil
import subprocess

import drafter_reference as reference
import numpy as np
import pytest
import synth_drafter
import synth_gguf
from backend_checks import SMALL_PRESETS, devices_of
from hand_made import write_gguf
from safetensors.numpy import load_file, save_file

TARGET, DRAFTER = 0, 1
NARROW, WIDE = 0, 1
DRAFT, NARROW_CONTEXT, WIDE_CONTEXT = 0, 1, 2

SMALL = ("embd=96", "ff=64", "expert_ff=32", "kv_heads=1")
HYBRID = (*SMALL, "heads=2", "k_heads=1", "v_heads=2")
ROUTED = ("experts=3", "top_k=3")
TARGETS = {
    "dense": ("tiny-qwen35", *HYBRID, "mtp=1"),
    "routed": ("tiny-qwen35moe", *HYBRID, *ROUTED, "mtp=1"),
    "headless": ("tiny-qwen35", *HYBRID),
    "one_head": ("tiny-qwen35", *HYBRID, "v_heads=1", "mtp=1"),
    "large_vocabulary": ("tiny-qwen35", *HYBRID, "embd=32", "layers=1", "vocab=66000", "mtp=1"),
    "laguna": ("tiny-laguna", *SMALL, *ROUTED, "layers=3", "heads=1", "window_heads=2"),
}

# Fractions of the values' deviation, by the weights' type and whether a GPU runs. In F32, keys that
# round the other way into the F16 cache make the error, and a GPU also rounds its queries and its
# prefill to F16. With Q8_0 it is the 8-bit activations, which the reference does not have.
TOLERANCES = {
    ("F32", False): 2e-3,
    ("F32", True): 2e-2,
    ("Q8_0", False): 0.15,
    ("Q8_0", True): 0.15,
}


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    @functools.cache
    def make(name, kind=None, form=".gguf", weights="F32", changed=(), **sizes):
        """A target, or with `kind` a drafter for it, as if it were `changed`."""
        preset, *settings = TARGETS[name]
        if kind is None:
            model = synth_gguf.build(synth_gguf.preset(preset, settings), weights)
            # The gguf package is slow to read a tokenizer, and nothing here needs one.
            model.meta = {k: v for k, v in model.meta.items() if not k.startswith("tokenizer.")}
            path = tmp_path_factory.mktemp(name) / "target.gguf"
            with open(path, "wb") as out:
                synth_gguf.write(model, out, 1)
            return path
        sizes = {"ff": 64, "heads": 2, "kv_heads": 1} | sizes
        drafter = synth_drafter.build(kind, preset, [*settings, *changed], sizes, weights)
        return synth_drafter.write(drafter, tmp_path_factory.mktemp(kind) / f"drafter{form}", 2)

    return make


class Probe:
    def __init__(self, process, tolerance, brief):
        self.process, self.tolerance, self.brief = process, tolerance, brief
        self.most_drafts, self.mask, self.from_anchor = map(int, self.line())

    def line(self):
        text = self.process.stdout.readline()
        assert text, "the probe has failed"
        return np.array(text.split(), np.float64)

    def run(self, model, plan, position, tokens, fed=(), keep=None, outputs=0, temperature=0):
        """Gives the tap, the logits and the tokens."""
        fed, keep = np.ravel(fed), len(tokens) if keep is None else keep
        request = [model, plan, position, keep, outputs, temperature]
        print(*request, len(tokens), *tokens, len(fed), *fed, file=self.process.stdin, flush=True)
        tap, logits, drawn = self.line(), self.line(), self.line()
        return tap.reshape(len(tokens), -1), logits.reshape(outputs or 1, -1), [*map(int, drawn)]

    def expect(self, actual, expected):
        present = np.isfinite(expected)
        assert actual.shape == expected.shape and (actual[~present] < -1e29).all()
        bound = self.tolerance * expected[present].std()
        np.testing.assert_allclose(actual[present], expected[present], atol=bound, rtol=0)


@pytest.fixture
def probe(request, build_dir):
    """Starts the probe on the backend that the test is parametrised with."""
    flags = []
    if request.param != "cpu":
        gpu = request.getfixturevalue("gpu_" + request.param)
        flags = ["cuda", *gpu]
    with contextlib.ExitStack() as stack:

        def start(model, drafter, weights="F32"):
            command = [build_dir / "bin" / "drafter_probe", model, drafter, *flags]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            return Probe(process, TOLERANCES[weights, bool(flags)], request.param == "emulator")

        yield start


@pytest.fixture(scope="session")
def gpu_emulator(build_dir):
    return [build_dir / "emulator"]


@pytest.fixture(scope="session")
def gpu_device(sparkinfer, build_dir):
    if not any(device["available"] for device in devices_of(sparkinfer, "cuda")):
        pytest.skip("there is no CUDA device, so only the CPU and the emulator run")
    return [build_dir / "lib"]


def on_backends(cases, emulated):
    runs = [(backend, case) for backend in ("cpu", "device") for case in cases]
    runs += [("emulator", case) for case in emulated]
    return pytest.mark.parametrize("probe, case", runs, indirect=["probe"])


def read_prompt(probe):
    """A wide and a narrow pass of the target. Gives their tokens and taps."""
    tokens = [(37 + 101 * index) % 500 for index in range(22)]
    wide = probe.run(TARGET, WIDE, 0, tokens[:19])[0]
    return tokens, np.vstack([wide, probe.run(TARGET, NARROW, 19, tokens[19:])[0]])


def verify(probe, tokens, taps, rows, accepted):
    """Has the target keep the anchor and some drafts. Gives all the tokens and taps."""
    new = probe.run(TARGET, NARROW, len(tokens), rows, keep=accepted + 1)[0]
    return tokens + rows[: accepted + 1], np.vstack([taps, new[: accepted + 1]])


def whole_folder(model, folder):
    """A dense target and its head as Qwen publishes them. It has one value head for a key head."""
    preset, *settings = TARGETS[model]
    config = synth_drafter.build("mtp", preset, settings, {}, "F32").config
    config |= {f"linear_num_{part}_heads": 1 for part in ("key", "value")}
    config |= {f"linear_{part}_head_dim": 128 for part in ("key", "value")}
    config["linear_conv_kernel_dim"] = 4
    recurrent = {
        "attn_qkv.weight": "in_proj_qkv.weight",
        "attn_gate.weight": "in_proj_z.weight",
        "ssm_alpha.weight": "in_proj_a.weight",
        "ssm_beta.weight": "in_proj_b.weight",
        "ssm_out.weight": "out_proj.weight",
        "ssm_norm.weight": "norm.weight",
        "ssm_conv1d.weight": "conv1d.weight",
        "ssm_dt.bias": "dt_bias",
        "ssm_a": "A_log",
    }
    tensors = {}
    trunk = synth_gguf.build(synth_gguf.preset(preset, settings), "F32")
    for name, values in synth_drafter.arrays(trunk, 1).items():
        stem = name.split(".", 2)[-1]
        if stem in recurrent:
            new = f"layers.{name.split('.')[1]}.linear_attn.{recurrent[stem]}"
            values = np.log(-values) if stem == "ssm_a" else values
            values = values[:, None] if "conv" in stem else values
        else:
            new = synth_drafter.folder_name(name, name.startswith("blk.4."))
            values = values - 1 if "norm" in name else values
        tensors[new if new.startswith(("mtp", "lm_head")) else f"model.language_model.{new}"] = (
            values
        )
    save_file(tensors, folder / "model.safetensors")
    outer = {"architectures": ["Qwen3_5ForConditionalGeneration"], "text_config": config}
    (folder / "config.json").write_text(json.dumps(outer))
    return folder


def as_ollama_stores_it(model, folder):
    """The head keeps a folder's outer names, separate experts, and norms that are stored less 1."""
    preset, *settings = TARGETS[model]
    trunk = synth_gguf.build(synth_gguf.preset(preset, settings), "F32")
    prefix, tensors = f"{trunk.c.arch}.", {}
    keys = {k.removeprefix(prefix): v for k, v in trunk.meta.items() if k.startswith(prefix)}
    keys |= {"block_count": 4, "nextn_predict_layers": 0, "attention.head_count_kv": [0, 0, 0, 1]}
    for name, values in synth_drafter.arrays(trunk, 1).items():
        if not name.startswith("blk.4."):
            tensors[name] = values
        elif "_exps" in name:
            pattern = synth_drafter.folder_name(name, True)
            tensors |= {pattern.format(index): slab for index, slab in enumerate(values)}
        else:
            inner = name.replace("blk.4.", "mtp.layers.0.")
            new = synth_drafter.folder_name(name, True) if "nextn" in name else inner
            tensors[new] = values - 1 if "norm" in name else values
    return write_gguf(folder / "model.gguf", trunk.c.arch, keys, tensors)


# The target, and where its head is: in its own file, or in a sidecar of this form and these sizes.
MTP = {
    "dense": ("dense", None, "F32", {}),
    "routed": ("routed", None, "F32", {}),
    "quantised": ("routed", None, "Q8_0", {}),
    "first_tokens": ("large_vocabulary", None, "F32", {}),
    "sidecar": ("headless", ".gguf", "F32", {}),
    "optional_tensors": ("headless", ".gguf", "F32", {"own_ends": True}),
    "whole_folder": ("one_head", None, "F32", {}),
    "sidecar_folder": ("routed", "", "F32", {}),
    "ollama": ("routed", None, "F32", {}),
}
REWRITTEN = {"whole_folder": whole_folder, "ollama": as_ollama_stores_it}


@on_backends(MTP, emulated=["quantised"])
def test_mtp_agrees_with_numpy(probe, files, tmp_path, case):
    name, form, weights, sizes = MTP[case]
    model = files(name, weights=weights)
    loaded = REWRITTEN[case](name, tmp_path) if case in REWRITTEN else model
    probe = probe(loaded, loaded if form is None else files(name, "mtp", form, **sizes), weights)
    trunk = reference.File(model)
    head = trunk if form is None else reference.File(files(name, "mtp", **sizes))

    def after_zeros(states):
        return np.pad(states, ((1, 0), (0, 0)))

    tokens, taps = read_prompt(probe)
    probe.run(DRAFTER, WIDE_CONTEXT, 0, tokens[:19], after_zeros(taps)[:19])
    known = 19
    for turn, accepted in enumerate([1, 3] if probe.brief else [1, 3, 0, 2, 1]):
        probe.expect(taps, reference.output_states(trunk, tokens))
        # The drafter catches up in a pass of its own, or in that of the first step.
        if turn % 2 == 0 and known < len(tokens):
            probe.run(DRAFTER, NARROW_CONTEXT, known, tokens[known:], after_zeros(taps)[known:-1])
            known = len(tokens)
        guessed, states = [*tokens, 11 + turn], after_zeros(taps)
        fed = after_zeros(taps)[known:]
        for _ in range(3):
            tap, logits, [draft] = probe.run(DRAFTER, DRAFT, known, guessed[known:], fed, outputs=1)
            state, expected = reference.mtp_step(trunk, head, guessed, states)
            probe.expect(tap[-1], state)
            probe.expect(logits[0], expected[:65536])
            assert draft == logits.argmax()
            known, fed, states = len(guessed), tap[-1:], np.vstack([states, tap[-1]])
            guessed.append(draft)
        known = len(tokens) + 1
        tokens, taps = verify(probe, tokens, taps, guessed[len(tokens) :], accepted)


# The target, the drafter's kind and sizes, and whether its anchor's row gives a draft.
BLOCKS = {
    "dflash": ("routed", "dflash", {"block": 16}, False),
    "dflash_reduced": ("headless", "dflash", {"reduced": 80, "own_ends": True}, False),
    "dspark": ("headless", "dspark", {}, True),
    "dspark_reduced": ("headless", "dspark", {"reduced": 80, "from_anchor": False}, False),
    "dspark_by_token": ("laguna", "dspark", {"reduced": 80, "link_by_token": True}, True),
    "dflash_causal": ("headless", "dflash", {"causal": True}, False),
    "laguna": ("laguna", "laguna", {}, False),
    "laguna_full": ("laguna", "laguna", {"window": 0, "causal": False}, False),
    "laguna_two_way": ("laguna", "laguna", {"causal": False}, False),
}
# Other keys for what some of these say. They replace `causal` in the folder's config.
RESPELLED = {
    "dflash_causal": {
        "is_causal": True,
        "use_aux_hidden_state": True,
        "target_num_hidden_layers": 4,
    },
    "laguna": {"layer_types": None, "sliding_window": 4096, "use_swa": True, "swa_window_size": 12},
    "laguna_two_way": {
        "sliding_window_non_causal": True,
        "sliding_window": 4096,
        "sliding_windows": [12, 12],
    },
}
BLOCK_CASES = [f"{name}-{form}" for name in BLOCKS for form in ("gguf", "folder")]


@on_backends(
    [
        *BLOCK_CASES,
        *(f"{name}-respelled" for name in RESPELLED),
        "dspark-quantised",
        "laguna-quantised",
    ],
    emulated=["dspark_reduced-gguf", "laguna-quantised"],
)
def test_block_drafter_agrees_with_numpy(probe, files, tmp_path, case):
    variant, form = case.split("-")
    name, kind, sizes, from_anchor = BLOCKS[variant]
    weights = "Q8_0" if form == "quantised" else "F32"
    model, path = files(name, weights=weights), files(name, kind, weights=weights, **sizes)
    loaded = files(name, kind, "", **sizes) if form in ("folder", "respelled") else path
    if form == "respelled":
        loaded = shutil.copytree(loaded, tmp_path / "drafter")
        config = json.loads((loaded / "config.json").read_text()) | RESPELLED[variant]
        config["dflash_config"].pop("causal", None)
        (loaded / "config.json").write_text(json.dumps(config))
    probe = probe(model, loaded, weights)
    trunk, drafter = reference.File(model), reference.File(path)
    lead = 0 if from_anchor else 1
    assert (probe.mask, probe.from_anchor) == (510, from_anchor)
    assert probe.most_drafts == drafter.keys["block_size"] - lead

    tokens, taps = read_prompt(probe)
    probe.run(DRAFTER, WIDE_CONTEXT, 0, tokens[:19], taps[:19])
    known = 19
    rounds = [(probe.most_drafts, 2), (3, 3), (1, 0), (probe.most_drafts, 5), (4, 1)]
    for turn, (count, accepted) in enumerate(rounds[:2] if probe.brief else rounds):
        probe.expect(taps, reference.layer_taps(trunk, drafter, tokens))
        probe.run(DRAFTER, NARROW_CONTEXT, known, tokens[known:], taps[known:])
        known = len(tokens)
        block = [11 + turn] + [probe.mask] * (count + lead - 1)
        # With a temperature, the chain must follow the drafts that are drawn, not the likeliest.
        temperature = 4 * (turn % 2)
        options = {"keep": 0, "outputs": len(block), "temperature": temperature}
        _, logits, drafts = probe.run(DRAFTER, DRAFT, known, block, **options)
        rows = [block[0], *drafts[:count]]
        for index, base in enumerate(reference.block_logits(trunk, drafter, taps, block)[lead:]):
            probe.expect(logits[index], reference.draft_logits(trunk, drafter, base, rows[index]))
        assert (drafts[:count] == logits[:count].argmax(1).tolist()) == (temperature == 0)
        tokens, taps = verify(probe, tokens, taps, rows, accepted)


@pytest.fixture
def refusal(build_dir):
    def run(model, drafter):
        command = [build_dir / "bin" / "drafter_probe", model, drafter]
        result = subprocess.run(command, input="", capture_output=True, text=True)
        assert result.returncode == 1
        return result.stderr

    return run


@pytest.mark.parametrize("form", [".gguf", ""])
@pytest.mark.parametrize(
    "kind, changed, message",
    [
        ("mtp", "vocab=600", "vocabulary has 600 tokens, but the target's has 512"),
        ("mtp", "embd=64", "is 64, but the target's is 96"),
        ("dflash", "vocab=600", "vocabulary has 600 tokens, but the target's has 512"),
        ("dspark", "embd=64", "is 64, but the target's is 96"),
        ("dflash", "layers=5", "but the target has 4 layers"),
    ],
)
def test_misfit_is_named(refusal, files, form, kind, changed, message):
    assert message in refusal(files("headless"), files("headless", kind, form, changed=(changed,)))


def test_joined_layers_cannot_be_tapped(refusal, synth, tmp_path):
    target = synth(*SMALL_PRESETS["nemotron"])
    preset, *settings = TARGETS["headless"]
    drafter = synth_drafter.build("dflash", preset, [*settings, "embd=64"], {}, None)
    assert "cannot tap" in refusal(target, synth_drafter.write(drafter, tmp_path / "d.gguf", 1))


def test_missing_or_foreign_mtp_head_is_named(refusal, files):
    assert "has no MTP head" in refusal(files("headless"), files("headless"))
    assert "has no MTP head" in refusal(files("laguna"), files("laguna"))
    assert "'qwen35moe', but the target's is 'qwen35'" in refusal(files("dense"), files("routed"))


@pytest.mark.parametrize("kind, form", [("mtp", ".gguf"), ("mtp", ""), ("dflash", ".gguf")])
def test_drafter_is_refused_as_a_model(refusal, files, kind, form):
    drafter = files("headless", kind, form)
    assert "is a drafter" in refusal(drafter, drafter)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"general.architecture": "qwen35-dflash-draft"}, "'qwen35-dflash-draft' is not supported"),
        ({"dflash.hyper_connection.count": 4}, "DeepSeek-V4"),
        ({"dflash.decoder_arch": "other"}, "layers of 'other'"),
        ({"dflash.target_layers": np.zeros(17, np.int32)}, "17 taps"),
        ({"dflash.target_layers": np.zeros(0, np.int32)}, "'dflash.target_layers' is empty"),
        ({"dflash.logit_scale": 0.5}, "'dflash.logit_scale' is not supported"),
        ({"dflash.hidden_activation": "gelu"}, "'dflash.hidden_activation' is not supported"),
        ({"dflash.block_size": 1}, "'dflash.block_size' is 1"),
        ({"tokenizer.ggml.mask_token_id": 512}, "mask token is 512"),
    ],
)
def test_bad_gguf_drafter_is_named(refusal, files, tmp_path, keys, message):
    preset, *settings = TARGETS["headless"]
    drafter = synth_drafter.build("dflash", preset, settings, {}, None)
    drafter.model.meta |= keys
    assert message in refusal(
        files("headless"), synth_drafter.write(drafter, tmp_path / "d.gguf", 1)
    )


@pytest.fixture
def edited(files, tmp_path):
    """A DSpark folder with a reduced vocabulary, after changes."""

    def make(settings, tensors):
        source = files("headless", "dspark", "", reduced=80)
        config = json.loads((source / "config.json").read_text()) | settings
        (tmp_path / "config.json").write_text(json.dumps(config))
        save_file(load_file(source / "model.safetensors") | tensors, tmp_path / "model.safetensors")
        return tmp_path

    return make


@pytest.mark.parametrize(
    "settings, tensors, message",
    [
        ({"architectures": ["DFlash2DraftModel"]}, {}, "'DFlash2DraftModel' is not supported"),
        ({"markov_head_type": "gated"}, {}, "'markov_head_type' is not supported"),
        ({"input_embedding_scale": 8}, {}, "'input_embedding_scale' is not supported"),
        ({}, {"candidate_selector.weight": np.zeros(4, np.float32)}, "DFlash2"),
        ({"dflash_config": {"mask_token_id": 1}}, {}, "'target_layer_ids' is missing"),
        (
            {},
            {"d2t": np.full(80, 500)},
            "row 12 the token 512, which the target's vocabulary lacks",
        ),
        ({}, {"d2t": -np.arange(80)}, "row 1 the token 0, which an earlier row has"),
        ({}, {"d2t": np.zeros(80, np.int16)}, "'d2t' must be a list of I64"),
    ],
)
def test_bad_drafter_folder_is_named(refusal, files, edited, settings, tensors, message):
    assert message in refusal(files("headless"), edited(settings, tensors))


@pytest.mark.parametrize("probe", ["cpu"], indirect=True)
def test_taps_may_count_layer_inputs(probe, files, edited):
    settings = {"dflash_config": None, "mask_token_id": 3, "aux_hidden_state_layer_ids": [4, 0, 2]}
    settings |= {"hidden_size": None, "transformer_layer_config": {"hidden_size": 96}}
    probe = probe(files("headless"), edited(settings, {}))
    assert (probe.most_drafts, probe.mask, probe.from_anchor) == (15, 3, False)
    tokens, taps = read_prompt(probe)
    inputs = reference.streams(reference.File(files("headless")), tokens)
    probe.expect(taps, np.hstack([inputs[4], inputs[0], inputs[2]]))
