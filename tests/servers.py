"""Real servers on loopback."""

import hashlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

from warcfilter.patches import ray_without_usage_reports


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def s3_server(log):
    """Moto, in a process of its own. It writes a line to `log` for each request."""
    port = free_port()
    with open(log, "wb") as lines:
        server = subprocess.Popen(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], stdout=lines, stderr=lines
        )
    try:
        wait_for(lambda: is_listening(port))
        yield s3_environment(port)
    finally:
        server.kill()
        server.wait()


class _Handler(SimpleHTTPRequestHandler):
    """Serves files with ranges. Each request for a file takes the server's next fault, while it has any."""

    def do_GET(self):
        server, path = self.server, self.server.root / self.path.partition("?")[0][1:]
        if not path.is_file():
            server.requests.append((self.path, None))
            return super().do_GET() if server.has_listings else self.send_error(404)
        server.requests.append((self.path, self.headers["Range"]))
        server.authorization = self.headers["Authorization"]
        fault = server.faults.pop(0) if server.faults else {}
        data = path.read_bytes()
        first, last = ((fault.get("range", True) and self.headers["Range"]) or "bytes=0-")[6:].split("-")
        part = data[int(first) : int(last or len(data)) + 1]
        self.send_response(fault.get("status", 200 if len(part) == len(data) else 206))
        self.send_header("Content-Range", f"bytes {first}-{int(first) + len(part) - 1}/{len(data)}")
        if fault.get("chunked"):
            self.send_header("Transfer-Encoding", "chunked")
            part = b"%x\r\n%s\r\n0\r\n\r\n" % (len(part), part)
        else:
            self.send_header("Content-Length", len(part))
        self.send_header("ETag", fault.get("etag", f'"{hash(data)}"'))
        self.send_header("Retry-After", fault.get("retry_after", 0))
        self.end_headers()
        with suppress(OSError):
            return self.wfile.write(part[: fault.get("cut")])

    def log_message(self, *arguments):
        pass


@contextmanager
def http_server(root, has_listings=True, handler=_Handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=root)) as server:
        server.root, server.faults, server.requests = root, [], []
        server.has_listings = has_listings
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


class _HubHandler(_Handler):
    """The few routes of the Hugging Face Hub that its file system reads, for the one dataset `team/set`."""

    def do_GET(self):
        route, _, query = unquote(self.path).partition("?")
        if "/team/set" not in route:
            return self._answer({"error": "Repository not found"}, 404)
        if "/resolve/main/" in route:
            self.path = route.partition("/resolve/main")[2]
            return super().do_GET()
        if "/tree/main" not in route:
            return self._answer({"id": "team/set"})
        folder = self.server.root / route.partition("/tree/main")[2].lstrip("/")
        return self._answer(list(map(self._entry, folder.glob("**/*" if "recursive=true" in query.lower() else "*"))))

    def do_POST(self):
        names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self._answer([self._entry(self.server.root / name) for name in names if (self.server.root / name).exists()])

    def _entry(self, path):
        data, name = path.read_bytes() if path.is_file() else b"", str(path.relative_to(self.server.root))
        kind = "file" if path.is_file() else "directory"
        return {"type": kind, "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}

    def _answer(self, value, status=200):
        self.send_response(status)
        if status == 404:
            self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


@contextmanager
def hub_server(root):
    """Give the environment in which `hf://` leads to it."""
    with http_server(root, handler=_HubHandler) as server:
        # The machine's own settings are for another hub, and may name a timeout that the client cannot take.
        others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        yield others | {"HF_ENDPOINT": server.url, "HF_HOME": f"{root}-home", "HF_HUB_DISABLE_TELEMETRY": "1"}


RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def ray_cluster(cores_of_nodes):
    """Set `RAY_ENVIRONMENT` first, which keeps every part of Ray on 127.0.0.1."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        for cores in cores_of_nodes:
            with ray_without_usage_reports():
                cluster.add_node(
                    num_cpus=cores, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=100 << 20
                )
        yield cluster
    finally:
        cluster.shutdown()
