"""A site-wide file, parsed before anyone knows which file it is: a redirect may lead to any URL."""

import re
from datetime import UTC, datetime

from msgspec import Struct

from warcfilter.model import MAX_EVIDENCE_LENGTH, Basis, Evidence
from warcfilter.parsers.robots import RobotsFile, parse_robots
from warcfilter.parsers.rsl import Terms, parse_rsl
from warcfilter.parsers.tdmrep_json import Entry, parse_tdmrep
from warcfilter.parsers.text import ascii_compatible, to_text

MAX_SITE_FILE_SIZE = 2 << 20
_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_RSL = re.compile(rb"<(?:[\w.-]{1,40}:)?rsl[\s>]")


class SiteContent(Struct, array_like=True, gc=False):
    robots: RobotsFile | None = None
    tdmrep: list[Entry] = []
    licence: list[Terms] | None = None


class SiteFile(Struct, gc=False):
    """A capture of a site file that speaks for a page."""

    url: str
    time: int
    content: SiteContent
    basis: Basis
    """`stated` for the page's own site's file that was in force, `inferred` for a newer one or a twin's."""

    def evidence(self, carrier: str, text: str, line: int | None = None, tdm_policy: str | None = None) -> Evidence:
        captured = datetime.fromtimestamp(self.time, UTC) if self.time else None
        return Evidence(carrier, text[:MAX_EVIDENCE_LENGTH], self.url, captured, line, tdm_policy)


def parse_site_file(body: memoryview) -> SiteContent:
    data = bytes(ascii_compatible(body[:MAX_SITE_FILE_SIZE]))
    if len(body) > MAX_SITE_FILE_SIZE:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]  # Half a pattern would match too much.
    return SiteContent(
        parse_robots(data),
        parse_tdmrep(to_text(data)) if _JSON.match(data) else [],
        parse_rsl(to_text(data)) if _RSL.search(data, 0, 4096) else None,
    )
