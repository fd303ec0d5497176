"""Writes FOLDER/model.gguf, and in FOLDER/TARGET the inputs from which each target starts.

PYTHONPATH=tests/e2e:tests/tools python tests/fuzz/make_seeds.py FOLDER
"""

import functools
import io
import json
import struct
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import checkpoints
import families
import gemma3
import synth_gguf
from template_cases import EXPRESSIONS, STATEMENTS

TESTS = Path(__file__).resolve().parents[1]
SMALL = ["vocab=300", "heads=2", "kv_heads=1", "ff=256"]
HYBRID = ["layers=4", "k_heads=1", "v_heads=1", "head_dim=64", "state=32"]
ROUTED = ["experts=3", "top_k=2"]
NARROW = ["embd=32", "ff=32", "expert_ff=32"]
DRAFTING = ("tiny-qwen35", "Q8_0", [*HYBRID, *NARROW, "mtp=1"])
ROUTED_HYBRID = ("tiny-qwen35moe", "Q4_0", [*HYBRID, *ROUTED, *NARROW])
MODELS = [
    ("tiny-llama", None, ["layers=1"]),
    ("tiny-llama", "F16", ["layers=1", *NARROW]),
    ("tiny-qwen3", "IQ2_XS", ["layers=1"]),
    ("tiny-qwen3moe", "MXFP4", ["layers=1", *ROUTED, *NARROW]),
    DRAFTING,
    ROUTED_HYBRID,
    ("tiny-laguna", "Q8_0", ["layers=2", "window_heads=2", *ROUTED, *NARROW]),
    ("tiny-kimi-k3", "Q8_0", ["layers=4", "q_rank=32", "latent=32", *ROUTED, *NARROW]),
]
# Bits of a model target's first byte.
QUANTISE, DRAFT, WIDE = 1, 8, 16


def gguf_bytes(preset, type, sizes):
    file = io.BytesIO()
    synth_gguf.write(synth_gguf.build(synth_gguf.preset(preset, SMALL + sizes), type), file, 1)
    return file.getvalue()


def joined(*texts):
    return b"\0".join((t if isinstance(t, str) else json.dumps(t)).encode() for t in texts)


def gguf_seeds():
    with patch.object(synth_gguf, "write_tensor", lambda *_: None):
        for preset, type, sizes in MODELS:
            for choices in [DRAFT if "mtp=1" in sizes else 0, WIDE | QUANTISE]:
                yield bytes([choices]) + gguf_bytes(preset, type, sizes)


def small_checkpoint(encoder, **options):
    def choose(name):
        is_plain = any(
            part in name for part in ["conv1d", "embed", "lm_head", "_a.", "_b.", "gate."]
        )
        return checkpoints.floats if is_plain else encoder

    return checkpoints.Checkpoint(choose, key_heads=1, value_heads=2, **options)


def safetensors_header(save):
    with tempfile.TemporaryDirectory() as folder:
        data = (save(Path(folder)) / "model.safetensors").read_bytes()
    return data[8 : 8 + struct.unpack_from("<Q", data)[0]].decode()


def folder_seeds():
    for experts in [None, "fused"]:
        checkpoint = small_checkpoint(checkpoints.floats, experts=experts)
        index = {"weight_map": dict.fromkeys(checkpoint.tensors, "shard")} if experts else ""
        yield b"\0" + joined(checkpoint.config, safetensors_header(checkpoint.save), index)
    checkpoint = small_checkpoint(checkpoints.fp8((None, None)))
    yield b"\0" + joined(checkpoint.config, safetensors_header(checkpoint.save))
    yield b"\0" + joined(gemma3.CONFIG, safetensors_header(gemma3.write_model))
    for case in families.DISTINCT:
        header = safetensors_header(functools.partial(families.write_model, case=case))
        yield b"\0" + joined(families.CONFIGS[case], header)


def tokenizer_description(normalizer=None, pre_tokenizer=None, **model):
    spellings = ["<unk>", "a", "b", "ab", "▁", "▁a", "Ġ", "Ġa", "1", "<0xC3>", "<0xA9>"]
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    return {
        "model": {
            "type": "BPE",
            "vocab": {spelling: index for index, spelling in enumerate(spellings)},
            "merges": ["a b", ["▁", "a"], "Ġ a"],
            **model,
        },
        "added_tokens": [{"id": 11, "content": "<s>", "special": True, "lstrip": True}],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "special_tokens": {"<s>": {"ids": [11]}},
        },
        "decoder": {"type": "ByteLevel"},
    }


def hfq_seeds():
    for encoder in [checkpoints.mq(), checkpoints.mq("MQ3"), checkpoints.q8f16]:
        with tempfile.TemporaryDirectory() as folder:
            path = small_checkpoint(encoder).save_hfq(
                Path(folder) / "model", tokenizer=json.dumps(tokenizer_description())
            )
            data = path.read_bytes()
        yield b"\0" + data[: struct.unpack_from("<Q", data, 24)[0]].rstrip(b"\0")


def tokenizer_seeds():
    split = {"type": "Split", "pattern": {"Regex": r"\p{L}+|\s+(?!\S)"}, "behavior": "Isolated"}
    steps = [split, {"type": "Digits"}, {"type": "ByteLevel", "add_prefix_space": True}]
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    changes = [{"type": "NFKC"}, {"type": "Prepend", "prepend": "▁"}, replace]
    config = {"eos_token": "<s>", "added_tokens_decoder": {"12": {"content": "ba", "rstrip": True}}}
    for description in [
        tokenizer_description(
            {"type": "NFC"}, {"type": "Sequence", "pretokenizers": steps}, unk_token="<unk>"
        ),
        tokenizer_description({"type": "Sequence", "normalizers": changes}, byte_fallback=True),
        tokenizer_description(None, {"type": "Metaspace", "replacement": "▁"}, unk_token="<unk>"),
    ]:
        yield joined(description, config, "ab a  <s>é11 ba b")


def template_seeds():
    for expressions in EXPRESSIONS.values():
        yield from (joined("{{ (" + expression + ") }}") for expression in expressions)
    yield from map(joined, STATEMENTS.values())
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": {"a": [1.5]}}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "a"}]},
        {"role": "assistant", "content": "b", "reasoning_content": "c", "tool_calls": [call]},
        {"role": "tool", "content": "d", "tool_call_id": "1"},
    ]
    for path in sorted(TESTS.glob("chat/templates/*.jinja")):
        yield joined(path.read_text(), messages, [{"name": "f", "parameters": {"type": "object"}}])


def schema_seeds():
    members = {
        "a": {"type": "string", "minLength": 1, "maxLength": 3},
        "b": {"type": "number", "exclusiveMinimum": -1.5e3, "maximum": 0.25},
        "c": {"type": "array", "prefixItems": [{"const": {"é": [1]}}], "items": {"$ref": "#"}},
        "d": {"oneOf": [{"type": ["integer", "null"]}, {"enum": ["x", True]}]},
        "e": {"allOf": [{"$ref": "#/$defs/few"}, {"minItems": 1}]},
        "f": {"anyOf": [{"type": "object", "additionalProperties": {"type": "boolean"}}, False]},
        "g": {"pattern": r"(?i)^(?!x)(?<n>[^\d\u00e9-語]{1,3}|\x22+?)\S*$", "maxLength": 9},
        "h": {"anyOf": [{"format": "date"}, {"multipleOf": 0.25}, {"not": {"enum": [1, "a"]}}]},
        "i": {
            "patternProperties": {"^a": {"items": {"enum": [1, 2]}, "uniqueItems": True}},
            "propertyNames": {"maxLength": 2},
            "dependentRequired": {"a": ["b"]},
            "if": {"minProperties": 1},
            "then": {"maxProperties": 2},
        },
    }
    few = {"few": {"type": "array", "maxItems": 2}}
    for choices, (name, member) in enumerate(members.items()):
        schema = {"type": "object", "properties": {name: member}, "required": [name], "$defs": few}
        yield bytes([choices]) + joined(schema)
    yield b"\7" + (TESTS / "constraint" / "person.json").read_bytes()


def reply_seeds():
    """For each form in tests/chat/forms.h."""
    call = '{"name": "post", "%s": {"zip": "1", "count": 2}}'
    element = '<|open|>argument key="zip" type="string"<|sep|>1<|close|>argument<|sep|>'
    replies = [
        "<think>\nHm\n</think>\n\nSure.\n<tool_call>\n" + call % "arguments" + "\n</tool_call>",
        "Hm\n</think>\n<tool_call>\n<function=post>\n<parameter=size>\n{}\n</parameter>\n"
        "</function>\n</tool_call>",
        "<tool_call>post\n<arg_key>note</arg_key>\n<arg_value>null</arg_value>\n</tool_call>",
        call % "parameters",
        "Hm<|close|>think<|sep|><|open|>response<|sep|>A<|close|>response<|sep|>"
        '<|open|>tools<|sep|><|open|>call tool="post" index="1"<|sep|>'
        f"{element}<|close|>call<|sep|><|close|>tools<|sep|>",
        "Hm</think>[TOOL_CALLS][" + call % "arguments" + "]",
        'Hm</think>[TOOL_CALLS]post[ARGS]{"zip": "1"}',
        "Hm</think><｜tool▁call▁begin｜>function<｜tool▁sep｜>wait\n"
        "```json\n{}\n```<｜tool▁call▁end｜>",
        "Hm</think><TOOLCALL>[" + call % "arguments" + "]</TOOLCALL>",
        "Hm</think><|tool_call_start|>[post(zip='1\\x41', size={'cm': (1,)}, urgent=True), wait()]"
        "<|tool_call_end|>",
        "<|channel>thought\nHm\n<channel|>A"
        '<|tool_call>call:post{size:{cm:[1]},zip:<|"|>1<|"|>}<tool_call|>',
        "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>commentary<|message|>A"
        '<|end|><|start|>assistant to=functions.post<|channel|>commentary json<|message|>{"a": 1}',
    ]
    for form, reply in enumerate(replies):
        yield bytes([form, form]) + reply.encode()


def call_seeds():
    def send(choices, text):
        return bytes([1, 0, choices, 0, 5, 0, 3, 7, 8, 7]) + text + b"\0zz\0"

    context = bytes([11, 12, 2, 1, 2, 1, 13, 1, 9, 0, 6, 14, 1, 3, 15])
    fork_save_and_load = bytes([6, 7, 128 + 8])
    for choices in [0, 5, 8, 14]:
        turns = send(2, b"ab") + fork_save_and_load + send(10, b"c") + send(32, b"") + b"\3\0\5\3\0"
        yield bytes([choices, 0, 0, 0]) + turns + context + bytes([10, 9])


SEEDS = {
    "gguf": gguf_seeds,
    "folder": folder_seeds,
    "hfq": hfq_seeds,
    "tokenizer": tokenizer_seeds,
    "template": template_seeds,
    "schema": schema_seeds,
    "reply": reply_seeds,
    "chat_file": lambda: [bytes(32), b"\1\3\0\0\1\0\0\4\0\0\0\0\0"],
    "calls": call_seeds,
}


def write_seeds(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.gguf").write_bytes(gguf_bytes(*DRAFTING))
    for target, seeds in SEEDS.items():
        (folder / target).mkdir(exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / target / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
