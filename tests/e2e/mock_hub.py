"""A model hub on the loopback interface, with the faults that real ones have."""

import hashlib
import json
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY = "owner/model"
PAGE = 2  # entries of a listing


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def content_hash(name, data):
    if is_large(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@dataclass
class Seen:
    method: str
    name: str
    start: int
    end: int | None  # just after the last byte asked for, if the range has a bound
    authorization: str | None
    revision: str


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=None, body=b"", sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):  # a client may hang up once it has enough
                self.wfile.write(body[:sent])

    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/")]
        is_listing = path.startswith("/api/")
        name, revision = "/".join(parts[5:]), "".join(parts[6:] if is_listing else parts[4:5])
        first, last = self.headers.get("Range", "bytes=0-")[6:].split("-")
        authorization = self.headers["Authorization"]
        end = int(last) + 1 if last else None
        seen = Seen(self.command, name, int(first), end, authorization, revision)
        hub.seen.append(seen)
        if hub.status:
            return self.answer(hub.status, hub.status_headers)
        if answer := hub.intercept(seen):
            return self.answer(*answer)
        if hub.token and authorization != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if path.startswith(f"/api/models/{REPOSITORY}/"):
            return self.list_files(path.split("/")[5])
        if not path.startswith(f"/{REPOSITORY}/resolve/"):
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        if name not in hub.files and hub.is_mirror:
            return self.answer(404)
        if name not in hub.files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        return self.serve(name, seen)

    do_HEAD = do_GET

    def list_files(self, api):
        hub = self.server
        if api not in hub.listings:
            return self.answer(*hub.failed_listing)
        if api == "revision":
            files = [{"rfilename": name} for name in hub.files]
            listing = {"id": REPOSITORY, "sha": hub.commit, "siblings": files}
            return self.answer(200, body=json.dumps(listing).encode())
        address = urlsplit(self.path)
        query = parse_qs(address.query)
        entries = [{"type": "directory", "path": "folder.gguf"}]
        entries += [
            {"type": "file", "path": name}
            for name in hub.files
            if "recursive" in query or "/" not in name
        ]
        start, headers = int(query.get("cursor", [0])[0]), {}
        if (end := start + PAGE) < len(entries):
            following = f"{hub.origin or hub.url}{address.path}?recursive=true&cursor={end}"
            headers["Link"] = f'<{following}>; rel="next"'
        return self.answer(200, headers, json.dumps(entries[start:end]).encode())

    def serve(self, name, request):
        hub = self.server
        data = hub.files[name]
        etag = f'"{hub.etag or content_hash(name, data)}"'
        headers = {"X-Repo-Commit": hub.commit}
        if hub.storage and is_large(name):
            location = f"{hub.storage.url}/{REPOSITORY}/resolve/{hub.commit}/{quote(name)}"
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(data), "Location": location}
            return self.answer(302, headers | linked)
        headers["ETag"] = etag
        is_ranged = hub.ranges and "Range" in self.headers
        start, sent = request.start if is_ranged else 0, None
        if self.command == "GET" and is_large(name):
            data, sent = hub.spoil(data), hub.break_after(start)
        if not is_ranged:
            return self.answer(200, headers, data, sent)
        body = data[start : request.end][: hub.longest_range]
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        return self.answer(206, headers, body, sent)


class MockHub(ThreadingHTTPServer):
    def __init__(self, files, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files = files
        self.commit = "a" * 40
        self.seen = []
        self.storage = None  # another hub, to which large files are redirected
        self.token = None  # required of every request
        self.status = None  # the answer to every request
        self.status_headers = {"Retry-After": 0}
        self.intercept = lambda seen: None  # a status, headers and a body in place of the answer
        self.etag = None  # given for every file
        self.is_mirror = False  # which gives no error code for a file that is absent
        self.origin = None  # the hub behind a mirror, which the links to further pages name
        self.listings = ["tree", "revision"]
        self.failed_listing = (404,)  # the answer for any other
        self.ranges = True
        self.longest_range = None
        self.spoil = lambda data: data
        self.break_after = lambda start: None  # bytes of a large file, in one response
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def fail_next(self, count, method, status, headers):
        """Gives this answer to the next `count` requests with that method."""
        answers = [(status, headers)] * count
        self.intercept = lambda seen: seen.method == method and answers and answers.pop()

    def furthest_byte(self, name):
        """How far into the file the requests so far have asked."""
        asked = [seen for seen in self.seen if (seen.method, seen.name) == ("GET", name)]
        return max((seen.end or len(self.files[name]) for seen in asked), default=0)

    def downloads(self):
        """The name and first byte of each body asked for since the last call."""
        seen, self.seen = self.seen, []
        return [(request.name, request.start) for request in seen if request.method == "GET"]
