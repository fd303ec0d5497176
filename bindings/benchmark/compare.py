"""Streams the same greedy reply through C, Python and Go, and compares their speeds.

Each program loads the model, and answers a line of TOKENS PAUSE_MS with a line of SECONDS EVENTS
CHECKSUM. After a pause the reply is already queued, so reading it times the binding alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
QUEUED_TOKENS = 200  # fewer than a chat's queue holds


def compile_programs(build: Path, programs: Path) -> None:
    programs.mkdir(parents=True, exist_ok=True)
    flags = [f"-I{ROOT / 'include'}", f"-L{build / 'lib'}", "-lsparkinfer"]
    subprocess.run(
        ["cc", "-O2", HERE / "stream.c", "-o", programs / "stream-c", *flags], check=True
    )
    subprocess.run(
        ["go", "build", "-buildvcs=false", "-o", programs / "stream-go", "./benchmark"],
        cwd=ROOT / "bindings" / "go",
        env=os.environ | {"PKG_CONFIG_PATH": str(build / "pkgconfig")},
        check=True,
    )


def measure(
    command: list[str], build: Path, tokens: int, repeat: int
) -> tuple[list[float], float, set[str]]:
    """Each reply's tokens a second, the seconds that an event costs, and the texts' checksums."""
    environment = os.environ | {
        "LD_LIBRARY_PATH": f"{build / 'lib'}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":"),
        "SPARKINFER_LIBRARY": str(build / "lib" / "libsparkinfer.so"),
        "PYTHONPATH": str(ROOT / "bindings" / "python"),
    }
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as program:

        def stream(count: int, pause_ms: int = 0) -> tuple[float, int, str]:
            assert program.stdin and program.stdout
            print(count, pause_ms, file=program.stdin, flush=True)
            if not (line := program.stdout.readline()):
                sys.exit(f"{command[0]} failed")
            seconds, events, checksum = line.split()
            return float(seconds), int(events), checksum

        pause_ms = 20 + round(1500 * stream(QUEUED_TOKENS)[0])  # this also warms the device
        runs = [stream(tokens) for _ in range(repeat)]
        queued = stream(QUEUED_TOKENS, pause_ms)
    return [tokens / run[0] for run in runs], queued[0] / queued[1], {run[2] for run in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="without one, only compile the programs")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--programs", type=Path, help="where they go (BUILD/bin)")
    parser.add_argument("--compiled", action="store_true", help="use those already there")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--repeat", type=int, default=3, help="replies in each process")
    parser.add_argument("--rounds", type=int, default=2, help="processes of each language")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    programs = (arguments.programs or build / "bin").resolve()
    if not arguments.compiled:
        compile_programs(build, programs)
    if not arguments.model:
        return

    python = [sys.executable, str(HERE / "stream.py")]
    commands = {
        "C": [str(programs / "stream-c")],
        "Python": python,
        "Python async": [*python, "--async"],
        "Go": [str(programs / "stream-go")],
    }
    speeds: dict[str, list[float]] = {name: [] for name in commands}
    costs: dict[str, list[float]] = {name: [] for name in commands}
    checksums: set[str] = set()
    for _ in range(arguments.rounds):
        for name, command in commands.items():
            speed, cost, texts = measure(
                [*command, arguments.model], build, arguments.tokens, arguments.repeat
            )
            speeds[name] += speed
            costs[name].append(cost)
            checksums |= texts
    if len(checksums) != 1:
        sys.exit("the programs did not all stream the same text")

    print(f"{'':14}{'tok/s':>9}{'slowest':>9}{'fastest':>9}{'against C':>11}{'us/event':>10}")
    for name, speed in speeds.items():
        median = statistics.median(speed)
        change = median / statistics.median(speeds["C"]) - 1
        print(
            f"{name:14}{median:9.1f}{min(speed):9.1f}{max(speed):9.1f}{change:+11.2%}"
            f"{statistics.median(costs[name]) * 1e6:10.2f}"
        )


if __name__ == "__main__":
    main()
