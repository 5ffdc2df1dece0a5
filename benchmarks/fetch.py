"""Times `sites fetch` on loopback with TLS, beside release 0.4.0 and Scrapy. Give a WARC file of robots.txt files.

The fetchers run on one core, and the servers on another.
"""

import os
import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import WARCFILTER, Cost, arguments, finish, goal, in_release, once, run_parts
from benchmarks.web import REFUSING, Web, address_of, mix

SITES = 6000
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


class Bench:
    def __init__(self, options):
        self.options, self.work = options, options.work / "fetch"
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir(parents=True)
        groups = inputs.groups_of(options.warc)
        records = (rest for group in groups for head, rest in group if b"Type: response" in head)
        self.web = Web(self.work, [rest[:-4].partition(b"\r\n\r\n")[2] for rest in records])
        self.urls, self.store = self.work / "urls.txt", self.work / "sites"
        self.fetch = [*WARCFILTER, "sites", "fetch", self.urls, "-o", self.store, "--allow-private"]

    def timed(self, name, origins, command) -> Cost:
        with self.urls.open("w") as file:
            count = sum(bool(file.write(f"https://{origin}:{self.web.port}/robots.txt\n")) for origin in origins)
        shutil.rmtree(self.store, ignore_errors=True)
        cost = once(["taskset", "-c", min(os.sched_getaffinity(0)), *command])
        rate = f"{count:>10,} sites{cost.wall:7.1f} s{1000 * (cost.user + cost.system) / count:7.2f} ms of CPU each"
        print(f"{name:30}{rate}{cost.peak_mb:6.0f} MB", flush=True)
        return cost


def cpu(bench):
    """Each site has an address of its own and a real robots.txt, and replies after 0.2 s."""
    origins = [address_of("real", number) for number in range(10_000)]
    command = [*bench.fetch, "--only", "robots.txt"]
    old = bench.timed("robots.txt, 0.4.0", origins, in_release(bench.options.release, command))
    new = bench.timed("robots.txt", origins, command)
    goal("CPU time, against 0.4.0's", (new.user + new.system) / (old.user + old.system), at_most=0.5)
    if python := bench.options.scrapy:
        scrapy = bench.timed("Scrapy", origins, [python, "-c", SCRAPY, bench.urls, bench.work / "scrapy.jsonl"])
        goal("times as fast as Scrapy", scrapy.wall / new.wall, at_least=2)


def untidy(bench):
    """Look-ups take from 0.02 to 1 s."""
    import warcfilter

    hosts = mix(SITES)
    cost = bench.timed("all files, untidy web", hosts, [*bench.fetch, "--resolver", bench.web.slow_resolver])
    judge = warcfilter.load_judge(sites=bench.store)
    refusing = [host for host in hosts if host.startswith(REFUSING)]
    missed = sum(not judge.url(f"https://{host}:{bench.web.port}/").dropped for host in refusing)
    goal("seconds", cost.wall, at_most=200)
    goal(f"missed of {len(refusing):,} refusals", missed, at_most=0)
    goal("replies of 429", bench.web.throttled.value, at_most=99)


def memory(bench):
    """One listed host in a hundred exists, and has nothing to store."""
    peaks = []
    for count in (bench.options.hosts // 10, bench.options.hosts):
        hosts = (f"gone-{n}.web.test" if n % 100 else f"error-{n // 100}.web.test" for n in range(count))
        command = [*bench.fetch, "--only", "robots.txt", "--resolver", bench.web.quick_resolver]
        peaks.append(bench.timed("mostly dead names", hosts, command).peak_mb)
    goal("growth of the peak memory at ten times the hosts", peaks[1] / peaks[0], at_most=1.25)


PARTS = {part.__name__: part for part in (cpu, untidy, memory)}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--scrapy", type=Path, help="a Python that has Scrapy installed")
    parser.add_argument("--hosts", type=int, default=2_000_000, help="the longest list of hosts")
    run_parts(parser, PARTS, Bench)


if __name__ == "__main__":
    finish(main)
