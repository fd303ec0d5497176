#!/usr/bin/env python3
"""Times formats x chats x prompts x depths x backends, and names the worst cells and the holes.

    speed_matrix.py build/bin/sparkinfer FOLDER --backends cuda,vulkan --bandwidth 3096 --tflops 989

The models have random weights. Each is written to FOLDER while an earlier one is timed, loaded once
for each backend, and deleted. A cell gives tokens a second and their share of the limit, which is
set by memory (m) or by arithmetic (a). Flags after `--` go to `sparkinfer bench`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import synth_gguf
from speed_limits import CACHE_BYTES, Device, Limit, ModelCosts

MIX = "mix"  # the preset's own types
TYPES = [MIX, *(name for name in synth_gguf.QUANTS if name != "F32")]
HOLE = 0.7  # A cell is a hole if its share is less than this part of its neighbours' median.


@dataclass(frozen=True)
class Cell:
    preset: str
    weights: str
    backend: str
    cache: str
    phase: str  # "chats" or "prompt"
    size: int
    depth: int

    def __str__(self) -> str:
        return (
            f"{self.preset} {self.weights:7} {self.backend} kv {self.cache:3} "
            f"depth {self.depth:<5} {self.phase:6} {self.size:<5}"
        )


@dataclass(frozen=True)
class Result:
    rate: float
    limit: Limit
    other_rate: float | None  # the second build's

    @property
    def share(self) -> float:
        return self.rate / self.limit.tokens_per_second

    def __str__(self) -> str:
        text = f"{self.rate:9,.1f} {self.share:4.0%}{self.limit.bound_by[0]}"
        return text + (f" {self.rate / self.other_rate:5.2f}x" if self.other_rate else "")


Matrix = dict[Cell, Result]


def words(text: str) -> list[str]:
    return text.split(",")


def counts(text: str) -> list[int]:
    return sorted({int(word) for word in words(text)})


def rates(text: str) -> list[float]:
    values = [float(word) for word in words(text)]
    if min(values) <= 0:
        raise ValueError(text)
    return values


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def axis(flag: str, kind: Any, default: str, text: str) -> None:
        parser.add_argument(flag, type=kind, default=default, help=f"{text} (default {default})")

    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path, help="where the models are written")
    parser.add_argument("--against", type=Path, help="a second build of the program")
    parser.add_argument("--bandwidth", type=rates, required=True, help="GB/s: one, or per backend")
    parser.add_argument("--tflops", type=rates, required=True, help="the peak, in the same way")
    axis("--backends", words, "cuda", "backends")
    axis("--presets", words, "llama-8b,qwen3.6-35b-a3b", "PRESET, or PRESET:TYPE for one type")
    axis("--types", words, ",".join(TYPES), "the types of the matrices")
    axis("--kv", words, "f16", "the types of the cache, each of which takes a load")
    axis("--chats", counts, "1,2,5,16,37,64", "chats that decode together; 0 for no decode")
    axis("--prompt", counts, "11,24,75,200,610,2000", "prompt lengths; 0 for no prefill")
    axis("--depth", counts, "0,3000", "tokens before the timed ones")
    axis("--total-depth", int, "16000", "skip chats whose depths add up to more")
    axis("--generate", int, "48", "decode steps")
    axis("--repeat", int, "1", "timed runs, after one warm-up")
    axis("--ahead", int, "2", "how many models are written while one is timed")
    axis("--worst", int, "12", "how many of the worst cells to name")
    parser.add_argument("--set", action="append", default=[], help="as in synth_gguf.py")
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    args = parser.parse_args(arguments[:cut])
    args.bench_flags = arguments[cut + 1 :]

    args.models = []
    for entry in args.presets:
        preset, _, weights = entry.partition(":")
        args.models += [(preset, each) for each in ([weights] if weights else args.types)]
    for names, known in (
        ([preset for preset, _ in args.models], list(synth_gguf.PRESETS)),
        ([weights for _, weights in args.models], [*TYPES, "F32"]),
        (args.kv, list(CACHE_BYTES)),
    ):
        if unknown := [name for name in names if name not in known]:
            parser.error(f"{unknown[0]} is not one of {', '.join(known)}")
    if {len(args.bandwidth), len(args.tflops)} - {1, len(args.backends)}:
        parser.error("--bandwidth and --tflops take one figure, or one for each backend")
    args.devices = {
        backend: Device(args.bandwidth[i % len(args.bandwidth)], args.tflops[i % len(args.tflops)])
        for i, backend in enumerate(args.backends)
    }
    return args


def written_models(
    args: argparse.Namespace, folder: Path
) -> Generator[tuple[str, str, Path], None, None]:
    """Yields the preset, type and path of each model, and deletes the file on the way on."""
    waiting = deque(args.models)
    started: deque[tuple[str, str, Path, subprocess.Popen[bytes]]] = deque()
    try:
        while waiting or started:
            while waiting and len(started) <= args.ahead:
                preset, weights = waiting.popleft()
                path = folder / f"{len(waiting)}.gguf"
                command = [sys.executable, synth_gguf.__file__, preset, str(path)]
                command += [f"--set={each}" for each in args.set]
                command += [] if weights == MIX else ["--type", weights]
                started.append((preset, weights, path, subprocess.Popen(command)))
            preset, weights, path, writer = started[0]
            if writer.wait() != 0:
                sys.exit(f"could not write {preset} in {weights} to {args.folder}")
            yield preset, weights, path
            path.unlink()
            started.popleft()
    finally:
        for *_, writer in started:
            writer.kill()
            writer.wait()


def bench(
    args: argparse.Namespace, program: Path, path: Path, load: Cell, failures: list[str]
) -> Iterator[tuple[Cell, float]]:
    """Loads the model once, and yields each cell's tokens a second as the program reports it."""
    chats = [count for count in args.chats if count > 0]
    command = [str(program), "bench", str(path), "--json", "--backend", load.backend]
    command += ["--kv", load.cache, "--offload", "none", "--repeat", str(args.repeat)]
    command += ["--generate", str(args.generate if chats else 0)]
    command += ["--total-depth", str(args.total_depth)]
    for flag, values in (
        ("--chats", chats or [1]),
        ("--prompt", args.prompt),
        ("--depth", args.depth),
    ):
        command += [flag, ",".join(map(str, values))]
    with subprocess.Popen([*command, *args.bench_flags], stdout=subprocess.PIPE) as process:
        for number, line in enumerate(process.stdout or ()):
            report = json.loads(line)
            if number == 0:
                print(f"# {program}: {report['device']}, {report['kernel_set']}", flush=True)
            for phase, field in ("prompt", "prefill_tok_s"), ("chats", "decode_tok_s"):
                if report[field] is not None:
                    cell = replace(load, phase=phase, size=report[phase], depth=report["depth"])
                    yield cell, report[field]
    if process.returncode != 0:
        what = f"{load.preset} {load.weights} on {load.backend}"
        failures.append(f"{program} ended with status {process.returncode} for {what}")


def measure(args: argparse.Namespace, failures: list[str]) -> Matrix:
    matrix: Matrix = {}
    args.folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=args.folder) as folder,
        closing(written_models(args, Path(folder))) as models,
    ):
        for preset, weights, path in models:
            config = synth_gguf.preset(preset, args.set)
            costs = ModelCosts(synth_gguf.build(config, None if weights == MIX else weights))
            for backend, cache in product(args.backends, args.kv):
                load = Cell(preset, weights, backend, cache, "", 0, 0)
                other = dict(
                    bench(args, args.against, path, load, failures) if args.against else ()
                )
                for cell, rate in bench(args, args.program, path, load, failures):
                    work = (1, cell.size, cell.depth)
                    if cell.phase == "chats":
                        work = (cell.size, 1, cell.depth + args.generate // 2)
                    limit = costs.limit(args.devices[backend], cache, *work)
                    matrix[cell] = Result(rate, limit, other.get(cell))
                    beside = f" of {other[cell]:,.1f}" if cell in other else ""
                    print(f"{cell} {matrix[cell]}{beside}", flush=True)
    return matrix


def neighbours(matrix: Matrix, cell: Cell, axis: str) -> list[Cell]:
    """The cells that differ in `axis` alone: all other types, or the next sizes or depths."""
    own = getattr(cell, axis)
    values = sorted({getattr(each, axis) for each in matrix})
    line = [each for value in values if (each := replace(cell, **{axis: value})) in matrix]
    if axis == "weights":
        return [each for each in line if getattr(each, axis) != own]
    at = line.index(cell)
    return line[max(at - 1, 0) : at] + line[at + 1 : at + 2]


def holes(matrix: Matrix) -> list[tuple[float, Cell, str]]:
    """Each hole's share as a part of its neighbours', and the axis on which that is least."""
    found = []
    for cell, result in matrix.items():
        parts = [
            (result.share / statistics.median(matrix[each].share for each in near), axis)
            for axis in ("weights", "size", "depth")
            if (near := neighbours(matrix, cell, axis))
        ]
        if parts and min(parts)[0] < HOLE:
            found.append((min(parts)[0], cell, min(parts)[1]))
    return sorted(found, key=lambda hole: hole[0])


def print_tables(matrix: Matrix) -> None:
    tables: dict[str, dict[str, dict[int, str]]] = {}
    for cell, result in matrix.items():
        title = (
            f"{cell.preset} on {cell.backend}, kv {cell.cache}, depth {cell.depth}: {cell.phase}"
        )
        tables.setdefault(title, {}).setdefault(cell.weights, {})[cell.size] = str(result)
    for title, rows in tables.items():
        sizes = sorted({size for row in rows.values() for size in row})
        width = 2 + max(len(text) for row in rows.values() for text in row.values())
        print(f"\n{title}\n{'':8}" + "".join(f"{size:9}".ljust(width) for size in sizes).rstrip())
        for weights, row in rows.items():
            print(f"{weights:8}" + "".join(row.get(size, "").ljust(width) for size in sizes))


def print_verdict(matrix: Matrix, worst: int) -> None:
    print("\nThe cells furthest from their limits")
    for cell in sorted(matrix, key=lambda each: matrix[each].share)[:worst]:
        print(f"{cell} {matrix[cell]}")
    found = holes(matrix)
    print(f"\n{len(found)} holes, with under {HOLE:.0%} of their neighbours' share")
    for part, cell, axis in found:
        print(f"{cell} {matrix[cell]}, {part:.0%} of its neighbours by {axis}")
    changes = {
        cell: each.rate / each.other_rate for cell, each in matrix.items() if each.other_rate
    }
    if changes:
        print("\nThe lowest ratios to the second build")
        for cell in sorted(changes, key=changes.__getitem__)[:worst]:
            print(f"{cell} {matrix[cell]}")


def main() -> None:
    args = parse_arguments(sys.argv[1:])
    failures: list[str] = []
    matrix = measure(args, failures)
    print_tables(matrix)
    print_verdict(matrix, args.worst)
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
