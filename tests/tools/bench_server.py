#!/usr/bin/env python3
"""Measures the total tokens a second that `sparkinfer serve` streams, beside `sparkinfer bench`.

Flags after -- go to both commands, as in: bench_server.py PROGRAM MODEL -- --backend cuda

`bench` times decode alone, but a client's clock also has connecting, the prompts, and the steps in
which only some streams have begun. So each run times short replies and then longer ones, and
"decode" is what the extra tokens add. `bench` decodes as many tokens at the same depth. "whole" is
the rate of the longer replies from the first request to the last byte.

`completions` starts from one random token, and `chat` from a short message in the model's template.
The weights may be random.
"""

import argparse
import json
import math
import random
import re
import selectors
import socket
import statistics
import string
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

PROMPT_ROOM = 128  # tokens of context for a short message and its template
# Streams begin one after another. A short reply must last until all have begun.
SHORT_TOKENS_PER_STREAM = 2
# The settings with which `bench` samples.
GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}


@contextmanager
def serving(command: list[str]) -> Iterator[int]:
    """Gives the server's port."""
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            for line in server.stderr:
                if url := re.search(r"http://127\.0\.0\.1:(\d+)", line):
                    yield int(url[1])
                    return
                sys.stderr.write(line)
            raise SystemExit("the server did not start")
        finally:
            server.terminate()


def request_bytes(endpoint: str, tokens: int, chance: random.Random) -> bytes:
    """Prompts differ, or all the chats of a routed model would read the same experts."""
    body: dict[str, Any] = {"max_tokens": tokens, "ignore_eos": True, "stream": True, **GREEDY}
    body["stream_options"] = {"include_usage": True}
    if endpoint == "chat":
        words = "".join(chance.choices(string.ascii_letters, k=6))
        path, body["messages"] = "chat/completions", [{"role": "user", "content": words}]
    else:
        path, body["prompt"] = "completions", [chance.randrange(256)]
    text = json.dumps(body)
    head = f"POST /v1/{path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode()


def stream_all(port: int, requests: list[bytes]) -> tuple[float, list[bytes]]:
    """Gives the seconds and the responses. Nothing is parsed until the clock has stopped."""
    responses = [bytearray() for _ in requests]
    with selectors.DefaultSelector() as selector:
        start = time.perf_counter()
        for request, response in zip(requests, responses, strict=True):
            client = socket.create_connection(("127.0.0.1", port))
            client.sendall(request)
            selector.register(client, selectors.EVENT_READ, (client, response))
        while selector.get_map():
            for key, _ in selector.select():
                client, response = key.data
                if piece := client.recv(1 << 16):
                    response += piece
                else:
                    selector.unregister(client)
                    client.close()
        return time.perf_counter() - start, list(map(bytes, responses))


class Batch(NamedTuple):
    seconds: float
    prompt_tokens: int  # the median of its streams


def time_batch(port: int, endpoint: str, streams: int, tokens: int, chance: random.Random) -> Batch:
    requests = [request_bytes(endpoint, tokens, chance) for _ in range(streams)]
    seconds, responses = stream_all(port, requests)
    prompts = []
    for response in responses:
        prompt = re.search(rb'"prompt_tokens":(\d+)', response)
        if not prompt or f'"completion_tokens":{tokens},'.encode() not in response:
            raise SystemExit(f"a reply was not whole: {response[-500:]!r}")
        prompts.append(int(prompt[1]))
    return Batch(seconds, statistics.median_low(prompts))


class Rates(NamedTuple):
    decode: float  # NaN if the longer replies took no longer
    whole: float
    depth: int  # the tokens before those that `decode` counts


def server_rates(port: int, endpoint: str, streams: int, args: argparse.Namespace) -> Rates:
    """The medians, after one untimed run."""
    chance = random.Random(1)
    short_tokens = SHORT_TOKENS_PER_STREAM * streams
    long_tokens = short_tokens + args.generate
    runs = [
        [time_batch(port, endpoint, streams, n, chance) for n in (short_tokens, long_tokens)]
        for _ in range(args.repeat + 1)
    ][1:]
    added = statistics.median(long.seconds - short.seconds for short, long in runs)
    return Rates(
        decode=streams * args.generate / added if added > 0 else math.nan,
        whole=streams * long_tokens / statistics.median(long.seconds for _, long in runs),
        depth=runs[-1][1].prompt_tokens + short_tokens - 1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program")
    parser.add_argument("model")
    parser.add_argument("--streams", default="1,32")
    parser.add_argument("--endpoints", default="completions,chat")
    parser.add_argument("--generate", type=int, default=512, help="decode steps of each stream")
    parser.add_argument("--repeat", type=int, default=3)
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args = parser.parse_args(sys.argv[1:own])
    counts = [int(count) for count in args.streams.split(",")]
    context = PROMPT_ROOM + SHORT_TOKENS_PER_STREAM * max(counts) + args.generate
    common = [args.model, "--context", str(context), *sys.argv[own + 1 :]]

    # The server ends before `bench` starts, since a device may not hold the model twice.
    with serving([args.program, "serve", *common, "--chats", str(max(counts))]) as port:
        cases = [(endpoint, count) for endpoint in args.endpoints.split(",") for count in counts]
        served = {case: server_rates(port, *case, args) for case in cases}

    print("endpoint     streams  depth  bench tok/s  decode tok/s   share  whole tok/s")
    for (endpoint, count), rates in served.items():
        bench = [args.program, "bench", *common, "--json", "--prompt", "0", "--chats", str(count)]
        bench += ["--depth", str(rates.depth), "--generate", str(args.generate)]
        report = json.loads(subprocess.check_output([*bench, "--repeat", str(args.repeat)]))
        plain = report["decode_tok_s"]
        figures = f"{plain:12.1f} {rates.decode:13.1f} {rates.decode / plain:7.1%}"
        print(f"{endpoint:12} {count:7} {rates.depth:6} {figures} {rates.whole:12.1f}", flush=True)


if __name__ == "__main__":
    main()
