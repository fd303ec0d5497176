"""The program as a server on the loopback interface, and plain ways to talk to it."""

import http.client
import json
import os
import re
import resource
import socket
import subprocess
import time
from pathlib import Path

import openai

PATIENCE_S = 300  # only so that a broken server fails instead of hanging
HELLO = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
# With a large context, this reply outlasts any test.
ENDLESS = {"messages": HELLO, "logit_bias": {"35": 100}, "stream": True}


def limit_stack():
    """The server must not depend on the stack size that its threads would inherit."""
    resource.setrlimit(resource.RLIMIT_STACK, (1 << 20, 1 << 20))


class Server:
    def __init__(self, program, model, *flags, env=None):
        command = [program, "serve", model, "--port", 0, "--backend", "cpu", "--threads", 1, *flags]
        environment = {k: v for k, v in os.environ.items() if k != "SPARKINFER_API_KEY"}
        self.process = subprocess.Popen(
            list(map(str, command)),
            stderr=subprocess.PIPE,
            preexec_fn=limit_stack,
            text=True,
            env=environment | (env or {}),
        )
        line = self.process.stderr.readline()
        found = re.search(r"http://127\.0\.0\.1:(\d+)/v1", line)
        assert found, line
        self.url, self.port = found[0], int(found[1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """It must stop cleanly whatever is going on, and have had nothing to complain of."""
        self.process.terminate()
        try:
            _, notices = self.process.communicate(timeout=PATIENCE_S)
        finally:
            self.process.kill()
        assert (self.process.returncode, notices) == (0, "")

    def client(self, key="unused"):
        """OpenAI's client, which here checks each response against its own types."""
        return openai.OpenAI(
            base_url=self.url,
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    def connect(self, first_bytes=b""):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE_S)
        client.sendall(first_bytes)
        return client

    def exchange(self, request):
        """Gives the response to these bytes, with its JSON as `body`."""
        with self.connect(request) as client:
            return read_response(client)

    def post(self, path, body, **headers):
        return self.exchange(request_bytes(path, body, **headers))

    def count(self, what):
        """Of its open descriptors, "fd", or its threads, "task"."""
        return len(list(Path(f"/proc/{self.process.pid}/{what}").iterdir()))

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


def request_bytes(path, body=b"", method="POST", **headers):
    """An underscore in a header's name is a hyphen, and None leaves the header out."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"Host": "localhost", "Content_Length": len(body) or None} | headers
    lines = [f"{k.replace('_', '-')}: {v}\r\n" for k, v in headers.items() if v is not None]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def read_response(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    response.body = json.loads(response.read())
    return response


def wait_until(is_done):
    deadline = time.monotonic() + PATIENCE_S
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)
