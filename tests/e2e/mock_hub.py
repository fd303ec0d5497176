"""A model hub on the loopback interface, with the faults that real ones have."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

REPOSITORY = "owner/model"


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
    authorization: str | None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=None, body=b"", sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub = self.server
        path = unquote(urlsplit(self.path).path)
        name = path.split("/", 5)[-1]
        start = int(self.headers.get("Range", "bytes=0-")[6:].split("-")[0])
        hub.seen.append(Seen(self.command, name, start, self.headers["Authorization"]))
        if hub.status:
            return self.answer(hub.status)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if path.startswith(f"/api/models/{REPOSITORY}/") and hub.lists:
            files = [{"rfilename": n} for n in hub.files]
            listing = {"id": REPOSITORY, "sha": hub.commit, "siblings": files}
            return self.answer(200, body=json.dumps(listing).encode())
        if not path.startswith(f"/{REPOSITORY}/resolve/"):
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        if name not in hub.files and hub.is_mirror:
            return self.answer(404)
        if name not in hub.files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit})
        return self.serve(name, start if hub.ranges else 0)

    do_HEAD = do_GET

    def serve(self, name, start):
        hub = self.server
        data = hub.files[name]
        etag = f'"{hub.etag or content_hash(name, data)}"'
        headers = {"X-Repo-Commit": hub.commit}
        if hub.storage and is_large(name):
            location = f"{hub.storage.url}/{REPOSITORY}/resolve/{hub.commit}/{quote(name)}"
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(data), "Location": location}
            return self.answer(302, headers | linked)
        headers["ETag"] = etag
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        sent = None
        if self.command == "GET" and is_large(name):
            data, sent = hub.spoil(data), hub.break_after(start)
        return self.answer(206 if start else 200, headers, data[start:], sent)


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
        self.etag = None  # given for every file
        self.is_mirror = False  # which gives no error code for a file that is absent
        self.lists = True
        self.ranges = True
        self.spoil = lambda data: data
        self.break_after = lambda start: None  # bytes of a large file, in one response
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def downloads(self):
        """The name and first byte of each body asked for since the last call."""
        seen, self.seen = self.seen, []
        return [(request.name, request.start) for request in seen if request.method == "GET"]
