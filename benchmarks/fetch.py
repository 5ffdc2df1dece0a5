"""Times `sites fetch` on loopback with TLS, beside wget and Scrapy. Give a WARC file of robots.txt files.

Each site has an address of its own. It replies after 0.2 s, and one in twenty never does. The fetchers run on one core,
and the server on another.
"""

import asyncio
import multiprocessing
import os
import shutil
import socket
import ssl
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path

import trustme

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, arguments, finish, once, target

FIRST_ADDRESS = IPv4Address("127.1.0.0")
SITES_FOR_A_CERTIFICATE = 50
SCRAPY = """
import sys, scrapy, scrapy.crawler
class Robots(scrapy.Spider):
    name, start_urls = "robots", open(sys.argv[1]).read().split()
    def parse(self, response):
        yield {"url": response.url, "text": response.body.decode(errors="replace")}
process = scrapy.crawler.CrawlerProcess({
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.DownloaderAwarePriorityQueue", "CONCURRENT_REQUESTS": 500,
    "REACTOR_THREADPOOL_MAXSIZE": 20, "LOG_LEVEL": "CRITICAL", "COOKIES_ENABLED": False, "RETRY_ENABLED": False,
    "DOWNLOAD_TIMEOUT": 20, "TELNETCONSOLE_ENABLED": False, "FEEDS": {sys.argv[2]: {"format": "jsonlines"}}})
process.crawl(Robots)
process.start()
"""


def serve(listener: socket.socket, authority: trustme.CA, sites: int, robots: Path) -> None:
    records = (rest for group in inputs.groups_of(robots) for head, rest in group if b"Type: response" in head)
    bodies, contexts = [rest[:-4].partition(b"\r\n\r\n")[2] for rest in records], []
    for start in range(0, sites, SITES_FOR_A_CERTIFICATE):
        contexts.append(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        names = (str(FIRST_ADDRESS + start + n) for n in range(SITES_FOR_A_CERTIFICATE))
        authority.issue_cert(*names).configure_cert(contexts[-1])

    async def answer(connection: socket.socket) -> None:
        number = int(IPv4Address(connection.getsockname()[0])) - int(FIRST_ADDRESS)
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        with connection, suppress(OSError, EOFError):
            context = contexts[number // SITES_FOR_A_CERTIFICATE]
            transport, _ = await loop.connect_accepted_socket(
                lambda: asyncio.StreamReaderProtocol(reader), connection.dup(), ssl=context
            )
            try:
                while request := await reader.readuntil(b"\r\n\r\n"):
                    if number % 20 != 10:
                        await asyncio.sleep(0.2)
                        status, body = (
                            (200, bodies[number % len(bodies)]) if b" /robots.txt " in request else (404, b"")
                        )
                        transport.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body))
            finally:
                transport.abort()

    async def accept() -> None:
        tasks = set()
        listener.setblocking(False)
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            tasks.add(task := asyncio.create_task(answer(connection)))
            task.add_done_callback(tasks.discard)

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    asyncio.run(accept())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--scrapy", type=Path, help="a Python that has Scrapy installed")
    parser.add_argument("--sites", type=int, default=100_000, help="the largest number of sites")
    options = parser.parse_args()
    work, authority = options.work / "fetch", trustme.CA()
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    authority.cert_pem.write_to_path(work / "ca.pem")
    os.environ |= {"SSL_CERT_FILE": str(work / "ca.pem"), "no_proxy": "*"}
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")  # All of 127/8, and nothing else.
    listener.bind(("", 0))
    listener.listen(4096)
    multiprocessing.Process(target=serve, args=(listener, authority, options.sites, options.warc), daemon=True).start()
    port, pinned = listener.getsockname()[1], ["taskset", "-c", min(os.sched_getaffinity(0))]

    def timed(name: str, count: int, command: list) -> tuple[float, float]:
        (work / "urls.txt").write_text(
            "".join(f"https://{FIRST_ADDRESS + n}:{port}/robots.txt\n" for n in range(count))
        )
        shutil.rmtree(work / "sites", ignore_errors=True)
        cost = once([*pinned, *command])
        cpu = 1000 * (cost.user + cost.system) / count
        rate = f"{count:>8,} sites{count / cost.wall:8.1f} a second"
        print(f"{name:32}{rate}{cpu:6.1f} ms of CPU each{cost.peak_mb:6.0f} MB", flush=True)
        return count / cost.wall, cost.peak_mb

    ours = [*WARCFILTER, "sites", "fetch", work / "urls.txt", "-o", work / "sites", "--allow-private"]
    wget = 'wget -q -i "$0"/urls.txt --warc-file="$0"/wget -O /dev/null --tries=2 --timeout=20'
    wget += ' --ca-certificate="$0"/ca.pem; true'
    timed("Until the server is up", 1, ours)
    small, small_peak = timed("sites fetch --only robots.txt", options.sites // 10, [*ours, "--only", "robots.txt"])
    others = [timed("wget", 20, ["sh", "-c", wget, work])[0]]
    if options.scrapy:
        others.append(
            timed(
                "Scrapy", options.sites // 10, [options.scrapy, "-c", SCRAPY, work / "urls.txt", work / "scrapy.jsonl"]
            )[0]
        )
    timed("sites fetch", options.sites // 10, ours)
    large, large_peak = timed("sites fetch --only robots.txt", options.sites, [*ours, "--only", "robots.txt"])
    target("sites a second", large, 202, at_least=170)
    target("speed-up over the faster of the others", small / max(others), 1.21, at_least=2)
    target("growth of the peak memory at ten times the sites", large_peak / small_peak, 1.12, at_most=1.25)


if __name__ == "__main__":
    finish(main)
