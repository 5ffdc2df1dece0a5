"""A web on loopback, with a name server and TLS. A site's name, `KIND-N.web.test`, says how it behaves."""

import asyncio
import multiprocessing
import os
import random
import resource
import socket
import ssl
import struct
import time
import zlib
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

import trustme

REFUSAL = b"User-agent: GPTBot\nDisallow: /\n"
RESERVATION = b'[{"location": "/", "tdm-reservation": 1}]'
SHARES = {
    **{"open": 45, "none": 12, "refuse": 18, "tdm": 2, "badcert": 1.5},
    **{"forbidden": 2, "busy": 0.5, "error": 0.5, "gone": 12, "servfail": 2, "lost": 1, "silent": 3},
}
PLATFORMS = ("blog", "parked", "limited")
"""Each has one address. The first is slow, the second silent, and the third allows 20 requests a second."""
KINDS = [*SHARES, *PLATFORMS, "real"]
REFUSING = ("refuse", "tdm", "badcert", "blog", "limited")
STATUSES = {"none": 404, "forbidden": 403, "busy": 429, "error": 500}


def mix(count: int) -> list[str]:
    """Hosts in random order, with a twentieth on the slow platform, as many on the silent one, and half that."""
    rng = random.Random(1)
    kinds = ["blog", "parked"] * (count // 20) + ["limited"] * (count // 40)
    kinds += rng.choices(list(SHARES), list(SHARES.values()), k=count - len(kinds))
    rng.shuffle(kinds)
    return [f"{kind}-{number}.web.test" for number, kind in enumerate(kinds)]


def address_of(kind: str, number: int) -> IPv4Address:
    return IPv4Address("127.0.0.0") + ((1 + 8 * KINDS.index(kind)) << 16) + 1 + number * (kind not in PLATFORMS)


class Names(asyncio.DatagramProtocol):
    def __init__(self, is_slow: bool) -> None:
        self.is_slow = is_slow

    def connection_made(self, transport) -> None:
        self.send = transport.sendto
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)

    def datagram_received(self, query: bytes, peer) -> None:
        end = query.index(0, 12)
        kind, _, number = query[13 : 13 + query[12]].decode().partition("-")
        if kind == "lost":
            return
        code = 2 if kind == "servfail" else 3 if kind == "gone" or kind not in KINDS else 0
        record = b""
        if not code and query[end + 2] == 1:
            record = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4" + address_of(kind, int(number)).packed
        reply = query[:2] + struct.pack(">5H", 0x8180 | code, 1, bool(record), 0, 0) + query[12 : end + 5] + record
        delay = 0.02 * 50 ** (zlib.crc32(query[12:end]) / 2**32) if self.is_slow else 0
        asyncio.get_running_loop().call_later(delay, self.send, reply, peer)


class Web:
    def __init__(self, folder: Path, bodies: list[bytes]) -> None:
        """The sites of the kind `real` serve the `bodies` after 0.2 s, and need no name."""
        self.bodies = bodies
        self.throttled = multiprocessing.Value("i")
        self.allowance, self.counted_at = 40.0, 0.0
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        self.good, self.bad = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
        authority.issue_cert("*.web.test").configure_cert(self.good)
        authority.issue_cert("other.test").configure_cert(self.bad)
        self.authority, self.for_addresses = authority, {}
        self.listener = socket.socket()
        self.listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # All of 127/8, and nothing else.
        self.listener.bind(("", 0))
        self.listener.listen(4096)
        self.port = self.listener.getsockname()[1]
        self.resolvers = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(2)]
        for resolver in self.resolvers:
            resolver.bind(("127.0.0.1", 0))
        self.quick_resolver, self.slow_resolver = (f"127.0.0.1:{each.getsockname()[1]}" for each in self.resolvers)
        os.environ |= {"SSL_CERT_FILE": str(folder / "ca.pem"), "no_proxy": "*"}
        multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(self.serve()), daemon=True).start()

    async def serve(self) -> None:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        loop, tasks = asyncio.get_running_loop(), set()
        for is_slow, resolver in enumerate(self.resolvers):
            await loop.create_datagram_endpoint(lambda is_slow=is_slow: Names(is_slow), sock=resolver)
        self.listener.setblocking(False)
        while True:
            connection, _ = await loop.sock_accept(self.listener)
            tasks.add(task := asyncio.create_task(self.talk(connection)))
            task.add_done_callback(tasks.discard)

    def certificate_for(self, kind: str, number: int) -> ssl.SSLContext:
        if kind != "real":
            return self.bad if kind == "badcert" else self.good
        first = number - number % 50
        if first not in self.for_addresses:
            self.for_addresses[first] = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            names = (str(address_of(kind, first + n)) for n in range(50))
            self.authority.issue_cert(*names).configure_cert(self.for_addresses[first])
        return self.for_addresses[first]

    async def talk(self, connection: socket.socket) -> None:
        address = int(IPv4Address(connection.getsockname()[0]))
        kind = KINDS[((address >> 16 & 255) - 1) // 8]
        number = address - int(address_of(kind, 0))
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        with connection, suppress(OSError, EOFError):
            while kind in ("silent", "parked"):
                if not await loop.sock_recv(connection, 4096):
                    return
            transport, _ = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader), connection.dup(), ssl=self.certificate_for(kind, number)
            )
            try:
                while request := await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 10):
                    await asyncio.sleep(0.2 * (kind in ("blog", "real")))
                    status, body = self.answer(kind, number, request.split()[1])
                    self.throttled.value += status == 429
                    pause = b"Retry-After: %d\r\n" % (3600 if kind == "busy" else 5) * (status == 429)
                    transport.write(
                        b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n%b" % (status, pause, len(body), body)
                    )
            finally:
                transport.abort()

    def answer(self, kind: str, number: int, path: bytes) -> tuple[int, bytes]:
        if kind == "limited":
            self.allowance = min(40, self.allowance + 20 * (time.monotonic() - self.counted_at))
            self.counted_at = time.monotonic()
            if self.allowance < 1:
                return 429, b""
            self.allowance -= 1
        if kind in STATUSES:
            return STATUSES[kind], b""
        if kind == "tdm" and path.endswith(b"tdmrep.json"):
            return 200, RESERVATION
        if path != b"/robots.txt":
            return 404, b""
        if kind == "real":
            return 200, self.bodies[number % len(self.bodies)]
        return 200, b"User-agent: *\nDisallow: /admin\n" if kind in ("open", "tdm") else REFUSAL
