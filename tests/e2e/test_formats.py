"""Weight formats on random weights: their values exactly, and whole models against F32 twins."""

import json
import re
import shutil
import struct
import subprocess

import gguf
import numpy as np
import pytest
from backend_checks import row_errors
from checkpoints import (
    VOCABULARY,
    Checkpoint,
    Stored,
    as_bytes,
    floats,
    fp8,
    mq,
    nvfp4,
    plain,
    q8f16,
    rotation,
    tokenizer,
)
from parts import part
from test_golden import TYPES
from test_gpu import target  # noqa: F401

CPU = ("--backend", "cpu")
UP = "model.layers.1.mlp.up_proj.weight"
OUT = "model.layers.0.linear_attn.out_proj.weight"
LAYOUTS = {
    "fp8-block": fp8((128, 128), "_scale_inv", "BF16"),
    "fp8-channel": fp8((1, None), type="BF16"),
    "fp8-tensor": fp8((None, None)),
    "nvfp4-modelopt": nvfp4("modelopt"),
    "nvfp4-compressed": nvfp4("compressed-tensors"),
}
# Bounds on the median relative error of a row of logits: with F16 operands, and with 8-bit inputs.
FLOAT_ERROR, Q8_ERROR = 0.004, 0.04


def projections_in(encoder):
    return lambda name: encoder if re.search(r"proj(?!_[ab])|lm_head", name) else floats


def as_published(encoder):
    """The types of an HFQ file."""

    def choose(name):
        if "embed" in name or "conv1d" in name:
            return q8f16
        return floats if name.endswith("gate.weight") else encoder

    return choose


def by_width(rng, width):
    return np.random.default_rng(width).uniform(0.5, 2, width)


def each_its_own(rng, width):
    return rng.uniform(0.5, 2, width)


@pytest.fixture
def weights(build_dir, tmp_path):
    """Gives each matrix of a model, by name, as its type and values."""

    def dump(model):
        folder = tmp_path / "weights"
        folder.mkdir()
        listing = subprocess.check_output(
            [build_dir / "tests/dump_weights", model, folder], text=True
        )
        rows = (line.split(" ", 1) for line in listing.splitlines())
        return {name: (type, np.fromfile(folder / name, np.float32)) for type, name in rows}

    return dump


@pytest.fixture
def logits(sparkinfer, tmp_path):
    def run(model, *flags, count=20):
        tokens = " ".join(str((37 + 101 * index) % 512) for index in range(count))
        out = tmp_path / "logits.f32"
        sparkinfer("logits", model, "--tokens", "-", "--out", out, *flags, stdin=tokens)
        return np.fromfile(out, np.float32).reshape(count, -1)

    return run


@pytest.fixture
def expect_twin(logits, tmp_path):
    """Holds a model's narrow and wide passes to the CPU's logits for its values in F32."""

    def check(checkpoint, model, bound, flags=CPU, batches=(7, 20)):
        expected = logits(checkpoint.save_floats(tmp_path / "twin"), *CPU)
        assert expected.shape[1] == VOCABULARY
        for batch in batches:
            actual = logits(model, "--batch", batch, *flags)
            errors = row_errors(actual, expected)
            assert np.median(errors) < bound and errors.max() < 3 * bound

    return check


@pytest.fixture
def refusal(sparkinfer):
    return lambda model: sparkinfer("info", model, *CPU, status=1).stderr


@pytest.mark.parametrize("type", [name for name in TYPES if "F16" not in name])
def test_random_blocks_decode_as_in_the_gguf_package(synth, weights, tmp_path, type):
    model = synth("tiny-llama", "--type", type, "--set", "layers=1")
    reader = gguf.GGUFReader(shutil.copy(model, tmp_path), "r+")
    tensors = [tensor for tensor in reader.tensors if tensor.tensor_type.name == type]
    rng = np.random.default_rng(1)
    for tensor in tensors:
        tensor.data[...] = rng.integers(0, 256, tensor.data.shape, np.uint8)
    reader.data.flush()
    ours = weights(tmp_path / model.name)
    assert len(tensors) >= 7
    for tensor in tensors:
        with np.errstate(all="ignore"):
            expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(ours[tensor.name][1], expected.ravel())


@pytest.mark.parametrize("layout", ["fp8-channel", "nvfp4-modelopt", "nvfp4-compressed"])
def test_ranks_keep_their_weights_scales(expect_twin, tmp_path, layout):
    checkpoint = Checkpoint(projections_in(LAYOUTS[layout]), experts="apart", hidden=512)
    ranks = (*CPU, "--device", "0,0", "--split", "tensor")
    expect_twin(checkpoint, checkpoint.save(tmp_path / "model"), Q8_ERROR, ranks)


def test_gguf_scales_multiply_nvfp4_matrices_and_each_expert(synth, weights, refusal, tmp_path):
    reader = gguf.GGUFReader(synth("tiny-qwen3moe", "--type", "NVFP4", "--set", "layers=1"))

    def save(scales):
        writer = gguf.GGUFWriter(tmp_path / "scaled.gguf", "qwen3moe")
        for name, field in reader.fields.items():
            if not name.startswith("GGUF.") and name != "general.architecture":
                writer.add_key_value(name, field.contents(), *field.types)
        for tensor in reader.tensors:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
        for stem, values in scales.items():
            writer.add_tensor(f"{stem}.scale", np.float32(values))
            writer.add_tensor(f"{stem}.input_scale", np.float32([7]))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return tmp_path / "scaled.gguf"

    scales = {"blk.0.attn_q": [0.3], "blk.0.ffn_up_exps": np.arange(1, 17), "token_embd": [3]}
    ours = weights(save(scales))
    for stem, values in scales.items():
        tensor = next(tensor for tensor in reader.tensors if tensor.name == f"{stem}.weight")
        slabs = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(len(values), -1)
        assert ours[tensor.name][0] == ("F32" if stem == "token_embd" else "NVFP4")
        assert np.array_equal(ours[tensor.name][1], (slabs * np.float32(values)[:, None]).ravel())
    assert "'blk.0.ffn_up_exps.scale' has the shape [5]" in refusal(
        save({"blk.0.ffn_up_exps": [1] * 5})
    )


def dealt(values, first, size, axis):
    """Two key heads' three value heads each, taken in turn."""
    keys, heads = np.split(np.moveaxis(values, axis, 0), [first])
    heads = heads.reshape(2, 3, size, -1).swapaxes(0, 1).reshape(heads.shape)
    return np.moveaxis(np.concatenate([keys, heads]), 0, axis)


def as_loaded(values, name, state):
    if "*" in name:
        return np.stack([values[name.replace("*", str(expert))] for expert in range(3)])
    if name.endswith(")"):
        return np.split(values[name.split()[0]], 2, axis=1)[name.endswith("(up)")]
    moves = {"qkv": (4 * state, state, 0), "z": (0, state, 0), "a": (0, 1, 0), "b": (0, 1, 0)}
    if part := re.search(r"in_proj_(\w+)", name):
        return dealt(values[name], *moves[part[1]])
    return dealt(values[name], 0, state, 1) if name == OUT else values[name]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "experts, hidden, state", [("apart", 192, 128), ("fused", 192, 64), (None, 80, 32)]
)
def test_safetensors_convert_without_loss(weights, tmp_path, layout, experts, hidden, state):
    choose = projections_in(LAYOUTS[layout])
    checkpoint = Checkpoint(choose, experts=experts, hidden=hidden, state=state)
    for name in ("model.layers.1.self_attn.k_scale", UP.replace("weight", "input_scale")):
        checkpoint.tensors[name] = plain(2)
    ours = weights(checkpoint.save(tmp_path / "model"))
    assert len(ours) >= 17
    for name, (type, values) in ours.items():
        widened = not experts and ("down_proj" in name or name == OUT)
        assert type == (
            "F32" if widened or choose(name) is floats else layout.split("-")[0].upper()
        )
        assert np.array_equal(values, as_loaded(checkpoint.values, name, state).ravel()), name


@pytest.mark.parametrize("tile, type", [([32, 64], "FP8"), ([128, 32], "F32")])
def test_the_config_gives_the_size_of_fp8_blocks(weights, tmp_path, tile, type):
    checkpoint = Checkpoint(projections_in(fp8(tile)))
    groups = {"group_0": {"weights": {"block_structure": tile}}}
    checkpoint.config["quantization_config"] = {"config_groups": groups}
    loaded = weights(checkpoint.save(tmp_path / "model"))[UP]
    assert loaded[0] == type and np.array_equal(loaded[1], checkpoint.values[UP].ravel())


def mixed_layouts(name):
    encoders = list(LAYOUTS.values())
    return projections_in(encoders[len(name) % len(encoders)])(name)


MODELS = {
    "fp8": (projections_in(LAYOUTS["fp8-block"]), FLOAT_ERROR),
    "nvfp4": (projections_in(LAYOUTS["nvfp4-compressed"]), Q8_ERROR),
    "mixed": (mixed_layouts, Q8_ERROR),
    "mq4v2": (as_published(mq(awq=by_width)), Q8_ERROR),
}


def saved(kind, experts, folder):
    checkpoint = Checkpoint(MODELS[kind][0], experts=experts)
    model = (
        checkpoint.save_hfq(folder / "m.mq4") if kind == "mq4v2" else checkpoint.save(folder / "m")
    )
    return checkpoint, model, MODELS[kind][1]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("experts", [None, "apart"])
def test_logits_on_the_cpu(expect_twin, tmp_path, kind, experts):
    expect_twin(*saved(kind, experts, tmp_path))


# The emulator is slow, and takes the two kinds that have all three types.
@part("slow")
@pytest.mark.parametrize(
    "target, kind",
    [("emulator", "mixed"), ("emulator", "mq4v2"), *(("device", kind) for kind in MODELS)],
    indirect=["target"],
)
@pytest.mark.parametrize("experts", [None, "apart"])
def test_logits_on_cuda(target, expect_twin, tmp_path, kind, experts):  # noqa: F811
    expect_twin(*saved(kind, experts, tmp_path), target.flags)


@pytest.mark.parametrize(
    "layout, suffix, tensor, words",
    [
        ("fp8-block", "_scale_inv", plain(np.ones((2, 3))), "_scale_inv' has the shape [2, 3]"),
        ("fp8-block", "_scale_inv", plain(np.full((2, 2), np.inf)), "': a scale of row 0"),
        ("fp8-channel", "_scale", plain(np.ones((255, 1))), "_scale' has the shape [255, 1]"),
        ("fp8-channel", "_scale", None, "_scale' is missing"),
        ("fp8-tensor", "", as_bytes("F8_E4M3", np.full((256, 256), 255)), "': row 0 holds a NaN"),
        ("fp8-tensor", "", Stored("F8_E5M2", (1,), b"a"), "' has the unsupported type 'F8_E5M2'"),
        ("fp8-tensor", "_zero_point", plain(1), "_zero_point' has no place"),
        ("nvfp4-modelopt", "_scale_2", None, "_scale_2' is missing"),
        ("nvfp4-modelopt", "_scale_2", plain([1, 2]), "_scale_2' has the shape [2]"),
        (
            "nvfp4-modelopt",
            "_scale",
            as_bytes("F8_E4M3", np.ones((256, 8))),
            "_scale' has the shape",
        ),
        ("nvfp4-modelopt", "_scale", as_bytes("F8_E4M3", np.full((256, 16), 127)), "': a scale"),
        ("nvfp4-compressed", "_scale", None, "_scale' is missing"),
        (
            "nvfp4-compressed",
            "_scale",
            as_bytes("U8", np.ones((256, 8))),
            "_scale' has the type 'U8'",
        ),
        ("nvfp4-compressed", "_global_scale", None, "_global_scale' is missing"),
        ("nvfp4-compressed", "_global_scale", plain([0]), "_global_scale' holds 0"),
        (
            "nvfp4-compressed",
            "_packed",
            as_bytes("U8", np.ones((256, 64))),
            "_packed' has the shape",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tensor_or_sibling_is_named(refusal, tmp_path, layout, suffix, tensor, words):
    checkpoint = Checkpoint(lambda name: LAYOUTS[layout] if name == UP else floats)
    checkpoint.tensors[UP + suffix] = tensor
    if tensor is None:
        del checkpoint.tensors[UP + suffix]
    assert UP + words in refusal(checkpoint.save(tmp_path / "model"))


def test_a_missing_shard_is_named(refusal, tmp_path):
    checkpoint = Checkpoint(lambda name: floats)
    folder = checkpoint.save(tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "one.safetensors")
    places = dict.fromkeys(checkpoint.tensors, "one.safetensors") | {UP: "two.safetensors"}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert "two.safetensors' is missing" in refusal(folder)


def test_the_reference_rotation_gives_the_formats_test_values():
    turned = rotation() @ np.arange(256)
    assert [*turned[:4], turned[-1]] == [-56.25, 53.75, -159.25, -62.75, 12]


@pytest.mark.parametrize(
    "encoder",
    [mq(awq=each_its_own), mq("MQ4C"), mq("MQ3"), mq("MQ2", by_width)],
    ids=["unequal AWQ scales", "MQ4C", "MQ3", "MQ2"],
)
def test_hfq_variants(expect_twin, tmp_path, encoder):
    checkpoint = Checkpoint(as_published(encoder), value_heads=4)
    expect_twin(checkpoint, checkpoint.save_hfq(tmp_path / "model.hfq"), Q8_ERROR)


def test_hfq_with_an_unrotated_output_keeps_its_blocks(sparkinfer, expect_twin, tmp_path):
    checkpoint = Checkpoint(lambda name: q8f16 if name == OUT else as_published(mq())(name))
    model = checkpoint.save_hfq(tmp_path / "model.mq4")
    expect_twin(checkpoint, model, Q8_ERROR)
    described = json.loads(sparkinfer("info", model, "--json", *CPU).stdout)
    assert described["weight_types"]["Q8_0"]["tensors"] == 2


def test_equal_awq_scales_share_a_rotation_and_paths_change_no_bit(sparkinfer, logits, tmp_path):
    def rotations(awq):
        model = Checkpoint(as_published(mq(awq=awq))).save_hfq(tmp_path / "model.mq4")
        off = ("--disable", "activation_memo", "--disable", "epilogue_q8")
        assert np.array_equal(logits(model, *CPU), logits(model, *CPU, *off))
        return json.loads(sparkinfer("info", model, "--json", *CPU).stdout)["quantise_ops"]

    inputs, matrices = 9, 16
    assert (rotations(by_width), rotations(each_its_own)) == (inputs, matrices)


def test_hfq_carries_its_tokenizer_and_template(sparkinfer, tmp_path):
    config = {"chat_template": '{{ bos_token }}"}{{ messages[0].content }}\\', "bos_token": "<s>"}
    model = Checkpoint(as_published(mq())).save_hfq(tmp_path / "model", tokenizer_config=config)
    text = "Hello,naïve"  # this vocabulary has no space
    ids = sparkinfer("tokenize", model, "--file", "-", stdin=text).stdout.split()
    assert list(map(int, ids)) == tokenizer().encode(text).ids
    messages = json.dumps([{"role": "user", "content": "Hi"}])
    assert sparkinfer("prompt", model, "--messages", "-", stdin=messages).stdout == '<s>"}Hi\\'


def test_hfq_generation_config_gives_end_tokens(sparkinfer, tmp_path):
    checkpoint = Checkpoint(as_published(mq()))

    def generated(**metadata):
        model = checkpoint.save_hfq(tmp_path / "model.hfq", **metadata)
        flags = ("--raw", "--prompt", "Hi", "--max-tokens", 5, "--temperature", 0, "--json", *CPU)
        return json.loads(sparkinfer("run", model, *flags).stdout.splitlines()[-1])[
            "generated_tokens"
        ]

    assert generated() == 5
    assert generated(generation_config={"eos_token_id": list(range(VOCABULARY))}) <= 1


@pytest.mark.parametrize(
    "name, tensor, words",
    [
        (UP, Stored(13, (256, 256), bytes(136 * 256)), "unsupported type 'MQ4G256'"),
        (UP, Stored(47, (256, 256), bytes(200 * 256)), "unsupported type 'MQ6G256V2'"),
        (UP, Stored(99, (256, 256), b""), "unsupported type 'HFQ type 99'"),
        (UP, Stored("MQ4", (256, 256), bytes(136)), "has 136 bytes"),
        (UP.replace(".weight", ".awq_scale.weight"), plain(np.ones(255)), "has the shape [255]"),
        (UP.replace(".weight", ".awq_scale.weight"), plain(np.zeros(256)), "holds 0"),
        (
            "model.embed_tokens.weight",
            Stored("MQ4", (1200, 256), bytes(136 * 1200)),
            "cannot be MQ4V2",
        ),
        ("model.norm.weight", Stored("MQ4", (256,), bytes(136)), "is a vector"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_hfq_tensor_is_named(refusal, tmp_path, name, tensor, words):
    checkpoint = Checkpoint(as_published(mq()))
    checkpoint.tensors[name] = tensor
    message = refusal(checkpoint.save_hfq(tmp_path / "model.hfq"))
    assert f"'{name}'" in message and words in message


def test_a_bad_hfq_file_is_refused(refusal, tmp_path):
    path = tmp_path / "model.hfq"
    unequal = Checkpoint(as_published(mq(awq=each_its_own)), experts="apart")
    assert "experts.1.gate_proj.weight' has other AWQ scales" in refusal(unequal.save_hfq(path))
    checkpoint = Checkpoint(as_published(mq()))
    assert "HFQ architecture 1 " in refusal(checkpoint.save_hfq(path, architecture=1))
    assert "'gguf_meta'" in refusal(checkpoint.save_hfq(path, gguf_meta={}))
    assert "no 'config'" in refusal(checkpoint.save_hfq(path, config=None))
    assert "no 'tokenizer'" in refusal(checkpoint.save_hfq(path, tokenizer=None))
    whole = checkpoint.save_hfq(path).read_bytes()
    damaged = [(whole[:size], "cut off") for size in (4, 31, 500, len(whole) // 2, len(whole) - 1)]
    for offset, value, words in [
        (4, 2, "version 2"),
        (12, 3, "counts 3"),
        (16, 8, "metadata is at 8"),
    ]:
        damaged.append((whole[:offset] + struct.pack("<I", value) + whole[offset + 4 :], words))
    for data, words in damaged:
        path.write_bytes(data)
        assert words in refusal(path)


def test_quantising_to_mq4v2_spares_the_embedding(sparkinfer, expect_twin, tmp_path):
    """The weights already lie on MQ4V2's grids, so that only the activations' rounding is left."""
    checkpoint = Checkpoint(as_published(mq()), key_heads=2, value_heads=2)
    model = checkpoint.save_floats(tmp_path / "model")
    flags = (*CPU, "--quantize", "MQ4V2")
    expect_twin(checkpoint, model, Q8_ERROR, flags)
    described = json.loads(sparkinfer("info", model, "--json", *flags).stdout)
    assert described["weight_types"]["MQ4V2"]["tensors"] == 14
    assert described["notes"] == [
        "model.embed_tokens.weight: it cannot be rotated, so it takes Q8_0"
    ]
