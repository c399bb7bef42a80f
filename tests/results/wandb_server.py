"""A stand-in for W&B's server on loopback, which answers just enough for the real client."""

import gzip
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server = self.server
        server.paths.append(self.path)
        has_begun = any(path.endswith("file_stream") for path in server.paths)
        fault = server.fault if has_begun or server.fault == "garbles" else None
        if fault == "stalls":
            server.released.wait()
        elif fault == "garbles":
            self.wfile.write(b"\x00\xff no HTTP\r\n\r\n")
        elif fault:
            return self.reply({}, fault)
        elif self.path.endswith("/graphql"):
            return self.reply({"data": server.answer(**json.loads(body))})
        else:
            with suppress(IndexError, KeyError):
                server.receive(unquote(self.path).split("/"), body)
            return self.reply({})
        self.close_connection = True
        return None

    do_GET = do_PUT = do_POST

    def reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.paths = {}, []
        self.sweep, self.commands = None, []  # its YAML text, and what to tell an agent
        self.fault = None  # stalls, or a status, in mid-run; or garbles, from the start
        self.released = threading.Event()

    def receive(self, path, body):
        if path[1] == "upload":
            self.runs[path[2]]["files"]["/".join(path[3:])] = body
        elif path[-1] == "file_stream":
            run, message = self.runs[path[-2]], json.loads(body)
            lines = {name: own["content"] for name, own in message.get("files", {}).items()}
            run["history"] += map(json.loads, lines.get("wandb-history.jsonl", ()))
            for line in lines.get("wandb-summary.json", ()):
                run["summary"] = json.loads(line)
            if message.get("complete"):
                run["exit_code"] = message["exitcode"]

    def answer(self, query, variables=None, **_):
        given = variables or {}
        field = re.search(r"\{\s*(\w+)", query)[1]
        if field == "upsertBucket":
            return {field: self.upserted(given)}
        if field == "createRunFiles":
            urls = [(name, f"{self.url}/upload/{given['run']}/{name}") for name in given["files"]]
            files = [{"name": name, "uploadUrl": url} for name, url in urls]
            return {field: {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if field == "agentHeartbeat":
            commands = [self.commands.pop(0)] if self.commands else []
            return {field: {"agent": {"id": "a"}, "commands": json.dumps(commands)}}
        stored = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
        answers = {
            "viewer": {"id": "u", "entity": "team", "username": "user", "flags": "{}"},
            "serverInfo": {"features": []},
            "createArtifact": {"artifact": stored},
            "createAgent": {"agent": {"id": "a"}},
        }
        if "sweep(" in query:
            sweep = {"id": "s", "name": "sweep", "config": self.sweep, "runs": {"edges": []}}
            return {field: {"sweep": sweep}}
        return {field: answers.get(field)}

    def upserted(self, given):
        name = given.get("name") or given["id"]
        run = self.runs.setdefault(name, {"history": [], "summary": {}, "files": {}})
        run |= {key: value for key, value in given.items() if value is not None}
        project = {"id": "p", "name": run.get("project"), "entity": {"id": "e", "name": "team"}}
        bucket = {"id": name, "name": name, "displayName": run.get("displayName")}
        return {"bucket": bucket | {"project": project}, "inserted": True}


@contextmanager
def stand_in():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()
