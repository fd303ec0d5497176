#!/usr/bin/env python3
"""Measures the total tokens a second that `sparkinfer serve` streams, beside `sparkinfer bench`.

Flags after -- go to both commands, as in: bench_server.py PROGRAM MODEL -- --backend cuda

The server's clock runs from the first request to the last byte, so it includes connecting and the
prompts, which that of `bench` does not. `completions` starts from one random token, as `bench`
does, and `chat` from a short message in the model's template. The weights may be random.
"""

import argparse
import json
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
from typing import Any

PROMPT_ROOM = 128  # tokens of context for a short message and its template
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


def server_rate(port: int, endpoint: str, streams: int, args: argparse.Namespace) -> list[float]:
    """The medians of tokens and of events a second, after one untimed run."""
    chance = random.Random(1)
    tokens, runs = args.generate + 1, []
    for _ in range(args.repeat + 1):
        requests = [request_bytes(endpoint, tokens, chance) for _ in range(streams)]
        seconds, responses = stream_all(port, requests)
        for response in responses:
            if f'"completion_tokens":{tokens},'.encode() not in response:
                raise SystemExit(f"a reply was not whole: {response[-500:]!r}")
        events = sum(response.count(b"data: ") for response in responses)
        runs.append((streams * tokens / seconds, events / seconds))
    return [statistics.median(column) for column in zip(*runs[1:], strict=True)]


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
    common = [args.model, "--context", str(args.generate + PROMPT_ROOM), *sys.argv[own + 1 :]]

    bench = [args.program, "bench", *common, "--json", "--prompt", "0", "--chats", args.streams]
    bench += ["--generate", str(args.generate), "--repeat", str(args.repeat)]
    reports = map(json.loads, subprocess.check_output(bench).splitlines())
    plain = {report["chats"]: report["decode_tok_s"] for report in reports}

    print("endpoint     streams  bench tok/s  serve tok/s   share  events/s")
    with serving([args.program, "serve", *common, "--chats", str(max(counts))]) as port:
        for endpoint in args.endpoints.split(","):
            for count in counts:
                rate, events = server_rate(port, endpoint, count, args)
                figures = f"{plain[count]:12.1f} {rate:12.1f} {rate / plain[count]:7.1%}"
                print(f"{endpoint:12} {count:7} {figures} {events:9.0f}", flush=True)


if __name__ == "__main__":
    main()
