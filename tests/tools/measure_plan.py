#!/usr/bin/env python3
"""Prints a model's memory plan beside what the process gains in resident memory, on Linux.

PYTHONPATH=bindings/python tests/tools/measure_plan.py MODEL '{"backend": "cpu"}'

The JSON has the Python binding's load options. One chat fills its context with random tokens, which
touch the mapped embedding and experts, and then takes turns until its checkpoints are full.
"""

import argparse
import json
import math
import mmap
import random
import threading
from pathlib import Path

import sparkinfer

MIB = 1 << 20
TEMPLATE = "{% for each in messages %}{{ each.content }}\n{% endfor %}"
TURNS = 64


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


class Watch:
    """Samples the resident memory until the program ends."""

    def __init__(self) -> None:
        self.start = self.peak = resident_bytes()
        threading.Thread(target=self.sample, daemon=True).start()

    def sample(self) -> None:
        while not threading.Event().wait(0.002):
            self.peak = max(self.peak, resident_bytes())

    def gain(self) -> int:
        return max(self.peak, resident_bytes()) - self.start


def fill(model: sparkinfer.Model, chat: sparkinfer.Chat, tokens: int) -> None:
    length, vocabulary = model.info.context_length, range(model.info.vocabulary_size)
    for seed in range(math.ceil(tokens / length)):
        prompt = sparkinfer.Raw(random.Random(seed).choices(vocabulary, k=length - 1))
        chat.send(prompt, max_tokens=1).result()
    messages: list[dict[str, str]] = []
    for _ in range(TURNS):
        messages.append({"role": "user", "content": "a"})
        chat.send(messages, chat_template=TEMPLATE, max_tokens=1).result()
        messages.append({"role": "assistant", "content": "b"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("options", type=json.loads)
    parser.add_argument("--tokens", type=int, default=8000, help="how many random ones to read")
    arguments = parser.parse_args()
    sparkinfer.library_version()  # loads the library before the watch starts
    watch = Watch()
    with sparkinfer.Model(arguments.model, **arguments.options) as model, model.chat() as chat:
        fill(model, chat, arguments.tokens)
        peak = watch.gain()
    plan = sparkinfer.plan_memory(arguments.model, **arguments.options)
    planned = plan.host_bytes + (plan.device_bytes if plan.backend == "cpu" else 0)
    print(f"plan {planned / MIB:.0f} MiB, peak {peak / MIB:.0f} MiB")


if __name__ == "__main__":
    main()
