"""Parses the site files in one WARC file."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import blake2b

from fastwarc.warc import WarcHeader

from warcfilter.model import Capture
from warcfilter.parsers.site_file import MAX_SITE_FILE_SIZE, SiteContent, parse_site_file
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.builder import Batch
from warcfilter.sites.format import FORMAT_VERSION, NO_RULES, UNDECODABLE, Key, pack
from warcfilter.storage.source import Progress, Source, open_source
from warcfilter.urls import parse_url, resolve
from warcfilter.warc.captures import is_capture, parse_date, read_capture
from warcfilter.warc.derived import refuse_derived
from warcfilter.warc.losses import Loss
from warcfilter.warc.reader import Reader
from warcfilter.warc.records import clean_url

_MAX_URL_LENGTH = 4096
_FOUND = 302


def input_stamp(source: Source) -> str:
    """An input that an earlier format parsed is read again."""
    return f"{source.shown} {source.size} {source.version} format {FORMAT_VERSION}"


@dataclass
class SitesJob:
    max_record_size: int
    salvage: bool

    def __call__(self, source: Source, progress: Progress) -> tuple[Batch, dict[str, list[Loss]]]:
        batch = Batch(input_stamp(source), "", [], {})
        bodies = _Bodies(batch.bodies)
        with open_source(source, progress) as stream:
            reader = Reader(stream.read, self.max_record_size, self.salvage)
            for capture, status, target in _fetches(reader):
                body = bodies.add(capture.content) if 200 <= status < 300 and capture.content else NO_RULES
                time = int(capture.fetch_time.timestamp()) if capture.fetch_time else 0
                batch.captures.append((*Key.of(capture.address, SITE_PATHS), time, status, target, body))
            batch.checksum = f"{stream.content().xxh128} format {FORMAT_VERSION}"
        if not source.version:
            batch.stamp += f" {batch.checksum}"  # Without a version, it must be read again to be recognised.
        return batch, {source.shown: reader.losses} if reader.losses else {}


class _Bodies:
    """Parses each distinct body once, and keeps those that hold rules."""

    def __init__(self, packed: dict[int, bytes]) -> None:
        self._packed = packed
        self._seen: set[int] = set()

    def add(self, body: memoryview) -> int:
        key = int.from_bytes(blake2b(body[: MAX_SITE_FILE_SIZE + 1], digest_size=8).digest(), signed=True)
        if key not in self._seen and (content := parse_site_file(body)) != SiteContent():
            self._packed[key] = pack(content)
        self._seen.add(key)
        return key if key in self._packed else NO_RULES


def _fetches(reader: Reader) -> Iterator[tuple[Capture, int, str]]:
    """Each capture with its status and where it redirects. Any may be the end of a site file's redirects."""
    has_captures = False
    for record in reader:
        if not is_capture(record):
            refuse_derived(record, has_captures)
            continue
        has_captures = True
        record.block_end = min(record.block_end, record.block_start + 4 * MAX_SITE_FILE_SIZE)
        capture = read_capture(record)
        if capture.address.scheme not in ("http", "https") or len(capture.url) > _MAX_URL_LENGTH:
            continue
        status, location = capture.status or 200, capture.headers.get("location", [""])[0]
        if 300 <= status < 400 and location:
            yield capture, status, _target(capture, location.encode("latin-1", "replace"))
        elif record.type == "revisit" and status < 400:
            # It repeats another capture, which is like a redirect to that one's URL and time.
            original = record.headers.get_bytes(WarcHeader.WARC_REFERS_TO_TARGET_URI) or b""
            date = parse_date(record.headers.get(WarcHeader.WARC_REFERS_TO_DATE))
            yield capture, _FOUND, _target(capture, original) + (f"\n{int(date.timestamp())}" if date else "")
        else:
            yield capture, UNDECODABLE if capture.content is None and status < 300 else status, ""


def _target(capture: Capture, location: bytes) -> str:
    return str(parse_url(resolve(capture.url, clean_url(location[:_MAX_URL_LENGTH]))))
