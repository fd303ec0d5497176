#!/usr/bin/env python3
"""Prints the CPU time and peak memory, by GNU time, of inputs of a usual size and ten times that.

tests/tools/measure_growth.py build/bin/sparkinfer
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from string import ascii_letters

TOOLS = Path(__file__).resolve().parent
TEMPLATE = TOOLS.parent / "chat" / "templates" / "json_in_tags.jinja"
CPU = ["--backend", "cpu", "--threads", "1"]

Command = list[str | Path]


@dataclass(frozen=True)
class Inputs:
    """Each case writes its files, and gives the command that reads them."""

    program: Path
    folder: Path

    def write(self, name: str, content: object) -> Path:
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def model(self, layers: int = 1, vocab: int = 1000) -> Path:
        path = self.folder / "model.gguf"
        sizes = f"layers={layers} vocab={vocab} embd=32 ff=32 heads=1 kv_heads=1".split()
        command: Command = [sys.executable, TOOLS / "synth_gguf.py", "tiny-llama", path]
        subprocess.run([*command, "--type=Q8_0", *(f"--set={size}" for size in sizes)], check=True)
        return path

    def layers(self, count: int) -> Command:
        return ["info", self.model(layers=count), "--context", "64"]

    def gguf_tokens(self, count: int) -> Command:
        return ["tokenize", self.model(vocab=count), "--file", self.write("text", "a")]

    def json_tokens(self, count: int) -> Command:
        spellings = (
            "".join(each) for n in range(1, 6) for each in product(ascii_letters, repeat=n)
        )
        words = list(islice(spellings, count))
        merges = [f"{word[:-1]} {word[-1]}" for word in words if len(word) > 1]
        vocab = {word: index for index, word in enumerate(words)}
        self.write("tokenizer.json", {"model": {"type": "BPE", "vocab": vocab, "merges": merges}})
        return ["tokenize", self.folder, "--file", self.write("text", "a")]

    def text(self, piece: str, length: int) -> Command:
        text = self.write("text", piece * (length // len(piece)))
        return ["tokenize", self.model(), "--file", text]

    def prose(self, length: int) -> Command:
        return self.text((TOOLS / "compare_text.txt").read_text(), length)

    def word(self, length: int) -> Command:
        return self.text("the", length)

    def spaces(self, length: int) -> Command:
        return self.text(" ", length)

    def messages(self, count: int) -> Command:
        turn = [{"role": role, "content": "word " * 100} for role in ["user", "assistant"]]
        messages = self.write("messages", turn * (count // 2))
        return ["prompt", self.model(), "--ids", "--template", TEMPLATE, "--messages", messages]

    def schema(self, schema: object) -> Command:
        path = self.write("schema", schema)
        return ["run", self.model(), "--prompt", "a", "--max-tokens", "20", "--schema", path]

    def properties(self, count: int) -> Command:
        members = {f"key{index}": {"type": "string"} for index in range(count)}
        return self.schema({"type": "object", "properties": members})

    def constants(self, count: int) -> Command:
        return self.schema({"enum": [f"value {index}" for index in range(count)]})

    def chat_tokens(self, count: int) -> Command:
        run: Command = ["run", self.model(), "--context", str(count + 1000), "--max-tokens", "1"]
        messages = self.write("messages", [{"role": "user", "content": "1" * count}])
        saved = self.folder / "chat"
        save: Command = [self.program, *run, "--messages", messages, "--save", saved]
        subprocess.run([*save, "--backend", "cpu"], check=True, capture_output=True)
        return [*run, "--load", saved, "--prompt", "a"]


CASES: list[tuple[str, int, Callable[[Inputs, int], Command]]] = [
    ("layers", 100, Inputs.layers),
    ("tokens in a GGUF", 250_000, Inputs.gguf_tokens),
    ("tokens and merges in JSON", 150_000, Inputs.json_tokens),
    ("bytes of prose", 1_000_000, Inputs.prose),
    ("bytes of one word", 1_000_000, Inputs.word),
    ("spaces", 1_000_000, Inputs.spaces),
    ("messages", 1000, Inputs.messages),
    ("optional properties", 200, Inputs.properties),
    ("constants of an enum", 2000, Inputs.constants),
    ("tokens in a saved chat", 3000, Inputs.chat_tokens),
]


def measure(program: Path, command: Command) -> tuple[float, float]:
    """Seconds and MiB. A child's peak starts at its parent's, so a small process starts it."""
    with tempfile.NamedTemporaryFile("r") as report:
        timer: Command = ["time", "--format=%U %S %M", f"--output={report.name}"]
        subprocess.run([*timer, program, *command, *CPU], check=True, stdout=subprocess.DEVNULL)
        user, system, kibibytes = map(float, report.read().split())
    return user + system, kibibytes / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    program = parser.parse_args().program
    for name, usual, case in CASES:
        for size in [usual, 10 * usual]:
            with tempfile.TemporaryDirectory() as folder:
                seconds, mebibytes = measure(program, case(Inputs(program, Path(folder)), size))
            print(f"{size:>12,} {name:28}{seconds:7.2f} s {mebibytes:7.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
