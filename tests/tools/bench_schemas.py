#!/usr/bin/env python3
"""Measures what schemas cost in decode, on random weights with a real vocabulary.

    bench_schemas.py PROGRAM qwen3.6-35b-a3b ggml-vocab-qwen2.gguf -- --backend cuda

A mask's cost depends on the vocabulary's spellings, and those of synth_gguf.py are made up. So this
writes one of its presets with the tokenizer of another GGUF file, which needs no weights. It then
runs `sparkinfer bench`, with the flags after --, without a schema and with each one.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import synth_gguf

SCHEMAS = sorted((Path(__file__).resolve().parent.parent / "constraint").glob("*.json"))
STRING, ARRAY = 8, 9
UNUSED_TOKEN = 5
NUMBER_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}


def end_of_value(data: bytes, start: int, kind: int) -> int:
    if kind == STRING:
        return start + 8 + int(struct.unpack_from("<Q", data, start)[0])
    if kind != ARRAY:
        return start + NUMBER_BYTES[kind]
    element, count = struct.unpack_from("<IQ", data, start)
    end = start + 12
    for _ in range(count):
        end = end_of_value(data, end, element)
    return end


def read_tokenizer(path: Path) -> dict[str, bytes]:
    """Each key's type and value, as stored. A GPU's machine may not have the package gguf."""
    data = path.read_bytes()
    if not data.startswith(b"GGUF"):
        raise SystemExit(f"{path} is not a GGUF file")
    entries, start = {}, 24
    for _ in range(struct.unpack_from("<Q", data, 16)[0]):
        middle = end_of_value(data, start, STRING)
        end = end_of_value(data, middle + 4, struct.unpack_from("<I", data, middle)[0])
        entries[data[start + 8 : middle].decode()] = data[middle:end]
        start = end
    if "tokenizer.ggml.tokens" not in entries:
        raise SystemExit(f"{path} has no vocabulary")
    return {key: value for key, value in entries.items() if key.startswith("tokenizer.ggml.")}


def pad(tokenizer: dict[str, bytes], count: int, wanted: int) -> None:
    """A GGUF file lists a token for each row of the head, so converters add unused ones too."""
    ids = range(count, wanted)
    for name, added in {
        "tokens": b"".join(synth_gguf.gguf_string(f"[PAD{n}]") for n in ids),
        "token_type": struct.pack("<i", UNUSED_TOKEN) * len(ids),
        "scores": struct.pack("<f", 0) * len(ids),
    }.items():
        key = f"tokenizer.ggml.{name}"
        if array := tokenizer.get(key):
            tokenizer[key] = array[:8] + struct.pack("<Q", wanted) + array[16:] + added


def write_model(preset: str, vocabulary: Path, path: Path) -> int:
    """Gives the count of real tokens. A larger head keeps its size, and so its cost."""
    tokenizer = read_tokenizer(vocabulary)
    tokens: int = struct.unpack_from("<Q", tokenizer["tokenizer.ggml.tokens"], 8)[0]
    config = synth_gguf.preset(preset, [])
    config.vocab = max(config.vocab, tokens)
    pad(tokenizer, tokens, config.vocab)
    model = synth_gguf.build(config, None)
    kept = {key: value for key, value in model.meta.items() if "tokenizer.ggml." not in key}
    model.meta = kept | tokenizer
    with path.open("wb") as file:
        synth_gguf.write(model, file, seed=1)
    return tokens


def bench(command: list[str]) -> dict[int, dict[str, Any]]:
    """The report for each count of chats."""
    reports = map(json.loads, subprocess.check_output(command).splitlines())
    return {report["chats"]: report for report in reports}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("preset", choices=synth_gguf.PRESETS)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--schemas", type=Path, nargs="+", default=SCHEMAS)
    parser.add_argument("--chats", default="1,32")
    parser.add_argument("--generate", default="512", help="decode steps of each chat")
    parser.add_argument("--keep", type=Path, help="write the model to this new file, and keep it")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:own])
    if args.keep and args.keep.exists():
        parser.error(f"{args.keep} exists")

    with tempfile.TemporaryDirectory() as folder:
        model = args.keep or Path(folder) / "model.gguf"
        tokens = write_model(args.preset, args.vocabulary, model)
        print(f"{args.preset} with random weights and {tokens} tokens of {args.vocabulary.name}")
        command = [args.program, "bench", str(model), "--json", "--prompt", "0"]
        command += ["--chats", args.chats, "--generate", args.generate, *sys.argv[own + 1 :]]
        plain = bench(command)
        print("schema           chats  plain tok/s  schema tok/s    cost  replies")
        for schema in args.schemas:
            for chats, report in bench([*command, "--schema", str(schema)]).items():
                free, held = plain[chats]["decode_tok_s"], report["decode_tok_s"]
                figures = f"{free:12.1f} {held:13.1f} {1 - held / free:7.1%} {report['replies']:8}"
                print(f"{schema.name:16} {chats:5} {figures}", flush=True)


if __name__ == "__main__":
    main()
