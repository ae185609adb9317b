"""A mock model hub on the loopback interface, for testing downloads with the real client."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c" * 40


class MockHubServer(ThreadingHTTPServer):
    """Serves the files of `directory` as the content of every repository."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _HubHandler)
        self.files = {
            path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()
        }
        self.fetched_file_names = set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        files = self.server.files
        file_name = self.path.rpartition("/")[2]
        if "/tree/" in self.path:
            entries = [
                {"type": "file", "path": name, "size": len(content), "oid": _compute_etag(content)}
                for name, content in files.items()
            ]
            body = json.dumps(entries).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "a/b", "sha": COMMIT, "siblings": siblings}).encode()
        else:
            body = files[file_name]
            self.server.fetched_file_names.add(file_name)
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", f'"{_compute_etag(body)}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def _compute_etag(content):
    return hashlib.sha1(content).hexdigest()
