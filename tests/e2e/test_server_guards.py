"""Whom the server lets in, its limits, and what is left of clients that misbehave."""

import gzip
import json
import random
import select
import socket
import struct
from contextlib import ExitStack, suppress

import openai
import pytest
from parts import part
from served import CHAT, ENDLESS, HELLO, Server, read_response, request_bytes, wait_until

MIB = 1 << 20
SHORT = {"messages": HELLO, "max_tokens": 1}
PAGE = "http://localhost:3000"
ROOMY = ["--context", 200_000]


@pytest.fixture(scope="module")
def server(program, dense):
    with Server(program, dense, "--allow-host", "box.test", "--allow-origin", PAGE) as running:
        yield running


def chunked(*pieces):
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    return request_bytes(CHAT, body, Content_Length=None, Transfer_Encoding="chunked")


def start_endless(server):
    client = server.connect(request_bytes(CHAT, ENDLESS))
    assert client.recv(12) == b"HTTP/1.1 200"
    return client


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "Box.test:1"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test"}, 403),
        ({"Host": "127.0.0.1.other.test"}, 403),
        ({"Host": "0.0.0.0"}, 403),
        ({"Host": None}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": PAGE}, 200),
        ({"Origin": "http://localhost:3001"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_hosts_and_origins(server, headers, status):
    response = server.post(CHAT, SHORT, **headers)
    assert response.status == status
    allowed = response.getheader("Access-Control-Allow-Origin")
    assert allowed == (PAGE if headers.get("Origin") == PAGE else None)


def test_a_key_is_needed_for_all_but_a_preflight(program, dense):
    with Server(program, dense, "--allow-origin", PAGE, env={"SPARKINFER_API_KEY": "k1"}) as server:
        assert server.client("k1").models.list().data
        for key in "k", "k2", "k11":
            with pytest.raises(openai.AuthenticationError):
                server.client(key).models.list()
        assert server.post(CHAT, SHORT).status == 401
        asks = {"Origin": PAGE, "Access_Control_Request_Headers": "authorization"}
        preflight = server.exchange(request_bytes(CHAT, method="OPTIONS", **asks))
        assert preflight.status == 200
        assert preflight.getheader("Access-Control-Allow-Headers") == "authorization"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "box.test"])
def test_it_does_not_start_on_another_address_without_a_key(sparkinfer, host):
    result = sparkinfer("serve", "absent", "--host", host, env={"SPARKINFER_API_KEY": ""}, status=1)
    assert "needs an API key" in result.stderr


def test_a_port_in_use_is_not_shared(sparkinfer, server):
    assert "in use" in sparkinfer("serve", "absent", "--port", server.port, status=1).stderr


PADDED = json.dumps(SHORT).encode().ljust(8 * MIB)
REQUESTS = {
    "the longest body": (request_bytes(CHAT, PADDED), 200),
    "curl's type": (
        request_bytes(CHAT, PADDED[:9000], Content_Type="application/x-www-form-urlencoded"),
        200,
    ),
    "a body in chunks": (chunked(PADDED[:9], PADDED[9:99]), 200),
    "a long range": (request_bytes(CHAT, SHORT, Range="bytes=" + "0-," * 2700 + "0-1"), 200),
    "a long body, before it is sent": (request_bytes(CHAT, Content_Length=8 * MIB + 1), 413),
    "a long body": (request_bytes(CHAT, PADDED + b" "), 413),
    "a long body in chunks": (chunked(*[b" " * MIB] * 9), 413),
    "a compressed body": (request_bytes(CHAT, gzip.compress(PADDED), Content_Encoding="gzip"), 415),
    "no length": (request_bytes(CHAT), 411),
    "a negative length": (request_bytes(CHAT, Content_Length=-1), 400),
    "many headers": (request_bytes(CHAT, SHORT, **{f"X{n}": "a" * 999 for n in range(20)}), 431),
    "a header without an end": (b"GET / HTTP/1.1\r\nX: " + b"a" * MIB, 431),
    "not HTTP": (b"\x16\x03\x01\xff\r\n\r\n", 400),
    "not JSON": (request_bytes(CHAT, b'{"a": "\xff'), 400),
    "text after a NUL": (request_bytes(CHAT, PADDED[:99] + b"\0more"), 400),
    "no object": (request_bytes(CHAT, b"[]"), 400),
    "deep JSON": (request_bytes(CHAT, b'{"metadata":' + b"[" * MIB + b"]" * MIB + b"}"), 400),
    "wide JSON": (request_bytes(CHAT, SHORT | {"metadata": dict.fromkeys(range(1025))}), 400),
    "much JSON": (request_bytes(CHAT, SHORT | {"metadata": [0] * MIB}), 400),
    "a file's path": (request_bytes("/../../etc/passwd%ff", method="GET"), 404),
    "a long path": (request_bytes("/" + "a" * 8000, SHORT), 404),
    "another method": (request_bytes(CHAT, method="GET"), 405),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_limits(server, name):
    request, status = REQUESTS[name]
    response = server.exchange(request)
    assert response.status == status
    if response.status != 200:
        assert response.body["error"].keys() == {"message", "type", "param", "code"}


def test_a_stream_has_no_chunks_in_http_1_0(server):
    request = request_bytes(CHAT, SHORT | {"stream": True}).replace(b"HTTP/1.1", b"HTTP/1.0")
    with server.connect(request) as client:
        head, body = b"".join(iter(lambda: client.recv(MIB), b"")).split(b"\r\n\r\n", 1)
    assert b"Connection: close" in head and b"chunked" not in head and b"Content-Length" not in head
    assert body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_a_connection_is_kept_unless_its_request_was_left_unread(server):
    hidden = request_bytes(CHAT, SHORT)
    with server.connect() as client:
        for _ in range(8):
            client.sendall(request_bytes(CHAT, SHORT))
            assert read_response(client).status == 200
        client.sendall(request_bytes(CHAT, hidden, Origin="https://other.test"))
        received = b"".join(iter(lambda: client.recv(MIB), b""))
    assert received.startswith(b"HTTP/1.1 403") and received.count(b"HTTP/1.1") == 1


def test_a_full_queue_refuses_and_a_closed_connection_gives_way(program, dense):
    with Server(program, dense, *ROOMY, "--chats", 1, "--queue", 1) as server:

        def join_queue(body):
            """Of two requests, one is refused, and so the other has the place."""
            pair = [server.connect(request_bytes(CHAT, body)) for _ in range(2)]
            (refused, *_), _, _ = select.select(pair, [], [])
            response = read_response(refused)
            assert (response.status, response.getheader("Retry-After")) == (429, "1")
            refused.close()
            return pair[1 - pair.index(refused)]

        with start_endless(server):
            threads = server.count("task")
            join_queue(SHORT).close()
            wait_until(lambda: server.count("task") == threads)
            waiting = join_queue(SHORT)
        with waiting:
            assert read_response(waiting).status == 200

        # This one gets no bytes until its end, so no failed write shows that it has gone.
        with start_endless(server):
            silent = join_queue(ENDLESS | {"stream": False})
        wait_until(lambda: server.count("task") == threads)
        with silent:
            waiting = join_queue(SHORT)
        with waiting:
            assert read_response(waiting).status == 200
        stays_open_while_it_stops = start_endless(server)
    stays_open_while_it_stops.close()


def test_too_many_connections_are_turned_away(program, dense):
    with Server(program, dense, "--chats", 1, "--queue", 0) as server:
        with ExitStack() as held:
            for _ in range(257):
                held.enter_context(server.connect())
            assert server.exchange(b"").status == 503
        wait_until(lambda: server.count("fd") < 20)
        assert server.post(CHAT, SHORT).status == 200


@part("slow")
def test_a_request_that_trickles_in_runs_out_of_time(program, dense):
    with Server(program, dense, "--timeout", 1) as server:
        for start in b"GET / HTTP/1.1\r\nX: ", request_bytes(CHAT, Content_Length=MIB):
            with server.connect(start) as client:
                while not select.select([client], [], [], 0.1)[0]:
                    client.sendall(b"a")
                assert read_response(client).status == 408


@part("slow")
def test_a_client_that_reads_nothing_loses_its_chat(program, dense):
    wordy = ENDLESS | {"logprobs": True, "top_logprobs": 20}
    with Server(program, dense, *ROOMY, "--chats", 1, "--timeout", 1) as server:
        stalled = server.connect(request_bytes(CHAT, wordy))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert server.post(CHAT, SHORT).status == 200
    stalled.close()


@part("slow")
def test_clients_that_stall_vanish_or_send_nonsense_leak_nothing(program, dense):
    chance = random.Random(1)
    endless = request_bytes(CHAT, ENDLESS)
    stalling = [b"", endless[:30], endless[:-9]]
    vanishing = [endless, request_bytes(CHAT, ENDLESS | {"stream": False}), endless[:-9]]

    def nonsense():
        spoilt = bytearray(request_bytes(CHAT, SHORT))
        spoilt[chance.randrange(len(spoilt) - 20)] = chance.randrange(256)
        return chance.choice([bytes(spoilt), chance.randbytes(50_000)])

    def crowd(server):
        with ExitStack() as held:
            for number in range(200):
                if number % 3 == 0:
                    held.enter_context(server.connect(chance.choice(stalling)))
                elif number % 3 == 1:
                    with suppress(ConnectionError):
                        held.enter_context(server.connect(nonsense()))
                else:
                    with server.connect(chance.choice(vanishing)) as client:
                        select.select([client], [], [], 0.01)
                        resets = struct.pack("ii", number % 2, 0)
                        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, resets)
            assert server.post(CHAT, SHORT).status == 200
            # Those that stall are still there, so the server itself must let them go.
            wait_until(lambda: (server.count("fd"), server.count("task")) == at_rest)
        return server.resident_bytes()

    # With one arena, the allocator's own memory does not depend on which threads met.
    env = {"MALLOC_ARENA_MAX": "1"}
    with Server(program, dense, *ROOMY, "--timeout", 1, env=env) as server:
        at_rest = server.count("fd"), server.count("task")
        first, *_, last = [crowd(server) for _ in range(3)]
    assert last - first < 4 * MIB
