"""A stand-in for the Hugging Face hub on this machine. It has one repository, `org/repo`."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "1" * 40

_REQUEST = re.compile(r"(/api/models)?/org/repo(/(revision|tree|resolve)/([^/]+)/?(.*))?")


def _digest(content):
    return hashlib.sha1(content).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        if refusal := hub.refusal or hub.refusals.get(len(hub.requests)):
            return self.reply(*refusal)
        if not (request := _REQUEST.fullmatch(path)):
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        revision, name = unquote(request[4] or "main"), unquote(request[5] or "")
        commit = hub.refs.get(revision, revision)
        if (files := hub.commits.get(commit)) is None:
            return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
        if request[3] == "tree":
            tree = [
                {"type": "file", "path": each, "size": len(content), "oid": _digest(content)}
                for each, content in files.items()
                if "recursive=true" in self.path.lower() or each.rpartition("/")[0] == name
            ]
            return self.reply(200, json.dumps(tree).encode())
        if request[1]:
            return self.reply(200, json.dumps({"id": "org/repo", "sha": commit}).encode())
        if name not in files:
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content, status = files[name], 200
        headers = {"ETag": _digest(content), "X-Repo-Commit": commit}
        if hub.longest_range and (span := re.search(r"(\d+)-(\d+)", self.headers.get("Range", ""))):
            content, status = content[int(span[1]) : int(span[2]) + 1][: hub.longest_range], 206
        if self.command == "GET":
            hub.sent.append((name, len(content)))
        return self.reply(status, content, headers)

    do_HEAD = do_GET

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for header in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits, self.refs = {COMMIT: {}}, {"main": COMMIT}
        self.requests, self.sent, self.longest_range = [], [], 2**40
        self.refusal, self.refusals = None, {}
        """A reply to every request, and replies to single ones, by their number."""

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    @files.setter
    def files(self, files):
        self.commits[self.refs["main"]] = files

    def commit(self, files, revision="main"):
        self.refs[revision] = commit = _digest(bytes(len(self.commits)))
        self.commits[commit] = files
        return commit

    def handle_error(self, *_):
        """A client may hang up on a reply that it does not want."""


@contextmanager
def serving():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        try:
            yield hub
        finally:
            hub.shutdown()
