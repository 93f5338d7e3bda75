"""A stand-in for the Hub on loopback: enough of its API to publish and to load, and a record of all that it is sent."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN, READ_TOKEN = "hf_standInWriteToken", "hf_standInReadToken"
ROLES = {f"Bearer {TOKEN}": "write", f"Bearer {READ_TOKEN}": "read"}


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    revisions: list = field(default_factory=list)

    @property
    def sha(self):
        return hashlib.sha1(b"".join(self.files.values())).hexdigest()


class StandInHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.clear()

    def clear(self):
        self.repos, self.received, self.refuses_commits = {}, [], False


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.role = ROLES.get(self.headers.get("Authorization"))
        self.server.received.append(f"{self.path}\n{self.headers}".encode() + self.body)
        routes = {
            r"/api/whoami-v2": self.whoami,
            r"/api/repos/create": self.create,
            r"/api/validate-yaml": lambda: self.answer({}),
            r"/api/models/(?P<repo>[^/]+/[^/]+)/preupload/.+": self.preupload,
            r"/api/models/(?P<repo>[^/]+/[^/]+)/branch/.+": lambda repo: self.answer({}),
            r"/api/models/(?P<repo>[^/]+/[^/]+)/commit/(?P<revision>.+)": self.commit,
            r"/api/models/(?P<repo>[^/]+/[^/]+)(/revision/.+)?": self.info,
            r"/(?P<repo>[^/]+/[^/]+)/resolve/[^/]+/(?P<name>.+)": self.download,
        }
        for pattern, route in routes.items():
            if match := re.fullmatch(pattern, unquote(urlsplit(self.path).path)):
                parts = match.groupdict()
                if "repo" in parts:
                    self.repo_id, parts["repo"] = parts["repo"], self.server.repos.get(parts["repo"])
                    if parts["repo"] is None or (parts["repo"].private and not self.role):
                        return self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
                return route(**parts)
        return self.answer({}, 404)

    do_GET = do_HEAD = do_POST = handle_any

    def answer(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def whoami(self):
        user = {"name": "someone", "orgs": [{"name": "org"}], "auth": {"accessToken": {"role": self.role}}}
        self.answer(user if self.role else {"error": "Invalid credentials"}, 200 if self.role else 401)

    def create(self):
        if self.role != "write":
            return self.answer({"error": "You may not write"}, 403)
        asked = json.loads(self.body)
        repo_id = f"{asked['organization'] or 'someone'}/{asked['name']}"
        status = 409 if repo_id in self.server.repos else 200
        # As on the Hub, a repository is public unless it is asked to be private.
        self.server.repos.setdefault(repo_id, Repo(asked.get("private", asked.get("visibility") == "private")))
        return self.answer({"url": f"{self.server.url}/{repo_id}"}, status)

    def info(self, repo):
        siblings = [{"rfilename": name} for name in repo.files]
        self.answer({"id": self.repo_id, "private": repo.private, "sha": repo.sha, "siblings": siblings})

    def preupload(self, repo):
        mode = {"uploadMode": "regular", "shouldIgnore": False}
        self.answer({"files": [{"path": file["path"]} | mode for file in json.loads(self.body)["files"]]})

    def commit(self, repo, revision):
        if self.server.refuses_commits:
            return self.answer({"error": "Storage limit reached"}, 403)
        lines = list(map(json.loads, self.body.splitlines()))
        for path in (line["value"]["path"] for line in lines if line["key"] == "deletedFile"):
            del repo.files[path]
        files = [line["value"] for line in lines if line["key"] == "file"]
        repo.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
        repo.revisions.append(revision)
        return self.answer({"commitUrl": f"{self.server.url}/{self.repo_id}/commit/{repo.sha}", "commitOid": repo.sha})

    def download(self, repo, name):
        headers = {"X-Repo-Commit": repo.sha}
        if name not in repo.files:
            return self.answer({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.answer(repo.files[name], 200, headers | {"ETag": hashlib.sha1(repo.files[name]).hexdigest()})
