"""Sites and a name server of our own on loopback, for `sites fetch`."""

import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, UDPServer

REFUSAL = "User-agent: GPTBot\nDisallow: /\n"
CONSENT = "User-agent: *\nAllow: /\n"
RESERVATION = '[{"location": "/", "tdm-reservation": 1}]'
TDMREP = "/.well-known/tdmrep.json"


class Handler(BaseHTTPRequestHandler):
    """A file is its text, a tuple of status, headers and body, or a function that gives either or writes the reply.

    It stands under its path, or under a pair of host name and path.
    """

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    @property
    def host(self):
        return self.headers["Host"].partition(":")[0]

    def do_GET(self):
        self.server.requests.append((self.path, dict(self.headers), self.client_address))
        files = self.server.files
        reply = files.get((self.host, self.path), files.get(self.path, (404, {}, "<html>Not here")))
        with suppress(OSError):
            reply = reply(self) if callable(reply) else reply
            if not isinstance(reply, str | tuple):
                self.close_connection = True
                return
            status, headers, body = (200, {}, reply) if isinstance(reply, str) else reply
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    request_queue_size, block_on_close = 128, False

    def __init__(self, address, files, certificate=None):
        super().__init__((address, 0), Handler)
        self.files, self.requests = files, []
        self.url = f"http{'s' if certificate else ''}://{address}:{self.server_port}"
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def named(self, name):
        """Its origin under a name that the name server leads to its address."""
        return f"http://{name}.at{self.server_address[0].rpartition('.')[2]}.test:{self.server_port}"

    @property
    def paths(self):
        return [path for path, *_ in self.requests]

    def handle_error(self, *_):
        pass

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


class _Query(BaseRequestHandler):
    def handle(self):
        query, channel = self.request
        end, labels = 12, []
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode())
            end += query[end] + 1
        exists = labels[-1] == "test" and labels[-2].startswith("at")
        code = 2 if self.server.is_down else 0 if exists else 3
        record = b""
        if not code and query[end + 2] == 1 and ".".join(labels) not in self.server.without_address:
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(f"127.0.0.{labels[-2][2:]}")
        head = query[:2] + struct.pack(">5H", 0x8180 | code, 1, bool(record), 0, 0)
        channel.sendto(head + query[12 : end + 5] + record, self.client_address)


class NameServer(UDPServer):
    """Leads `NAME.atN.test` to 127.0.0.N. No other name exists."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Query)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.is_down = False
        self.without_address = set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        super().__exit__(*error)


def redirect(location):
    return 301, {"Location": location}, ""


def raw(data):
    return lambda handler: handler.wfile.write(data)


def silent(_handler):
    time.sleep(5)


def endless(piece, pause=0.0):
    def reply(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + REFUSAL.encode())
        while True:
            handler.wfile.write(piece)
            handler.wfile.flush()
            time.sleep(pause)

    return reply
