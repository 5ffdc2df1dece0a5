"""A site-wide file, parsed before anyone knows which file it is: a redirect may lead to any URL."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct

from warcfilter.model import MAX_EVIDENCE_LENGTH, Certainty, Evidence
from warcfilter.signals.parsers.notices import Notice, find_notice
from warcfilter.signals.parsers.robots import RobotsFile, parse_mended_robots, parse_robots
from warcfilter.signals.parsers.rsl import Terms, parse_rsl
from warcfilter.signals.parsers.rule_sets import normalise_pattern
from warcfilter.signals.parsers.text import ascii_compatible, straighten_quotes, to_text
from warcfilter.urls import parse_url

MAX_SITE_FILE_SIZE = 2 << 20
Syntax = Literal["robots", "tdmrep", "rsl", "trust", "ai", "blank", "page", "challenge"]

_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_NEXT_ENTRY = re.compile(r"\s*[\[,]\s*(?=\{)")
_RSL = re.compile(rb"<(?:[\w.-]{1,40}:)?rsl[\s>]|rslstandard\.org/rsl")
_FIELD = re.compile(
    r"(?i)([ \t]*)(datatrainingallowed|(?:ai-)?training(?:-allow|-deny)?|agent|site-name|site-url)[ \t]*[:=]([^#]*)"
)
_MAX_FIELDS = 10_000
_TEXT_SYNTAXES: dict[Syntax, re.Pattern[bytes]] = {
    "robots": re.compile(
        rb"\n[ \t]*(?:user[- ]?agent|(?:dis)?allow|sitemap|crawl-delay|content-(?:signal|usage)"
        rb"|license(?=[ \t]*:[ \t]*(?:/|http)))[ \t]*:"
    ),
    "trust": re.compile(rb"\n[ \t]*(?:member|belongto|control(?:ledby)?|contact|social|datatrainingallowed)[ \t]*="),
    "ai": re.compile(rb"\n[ \t]*(?:spec-version|site-name|training)[ \t]*:"),
    "blank": re.compile(rb"\A(?:\s++|#[^\n]*+)*+\Z"),
}
_MARKUP = re.compile(rb"(?:\xef\xbb\xbf)?\s*<")
# Cloudflare, Imperva and others add scripts to ordinary pages too, so only what their challenges alone hold counts.
_CHALLENGE = re.compile(
    rb"<title>\s*(?:just a moment|attention required|access denied|one moment, please|ddos-guard|human verification)"
    rb"|checking your browser|_cf_chl_opt|incapsula incident id|_incapsula_resource\?[cs]wudnsai|anubis_challenge"
    rb"|/\.well-known/sgcaptcha/|captcha-delivery\.com|window\.gokuprops"
)


class Entry(NamedTuple):
    """One rule of a `tdmrep.json`."""

    pattern: str
    reservation: str
    """The value as text: `1`, `0`, `true` and so on."""
    policy: str
    is_well_formed: bool


def parse_tdmrep(text: str, is_cut: bool = False) -> list[Entry]:
    """The entries of a `tdmrep.json`. Of a broken list, those before the break count."""
    text, trailing_commas = re.subn(r",(?=\s*+[\]}])", "", text)
    has_slips = trailing_commas > 0
    if text.count('"') < 2:
        text = straighten_quotes(text)
        has_slips = True
    decoder = json.JSONDecoder(strict=False)
    document = []
    try:
        document = decoder.decode(text)
    except ValueError, RecursionError:
        if not is_cut:  # A cut is not the publisher's slip.
            has_slips = True
        position = 0
        with suppress(ValueError, RecursionError):
            while start := _NEXT_ENTRY.match(text, position):
                item, position = decoder.raw_decode(text, start.end())
                document.append(item)
    entries = []
    items = document if isinstance(document, list) else [document]
    for item in items:
        if not isinstance(item, dict):
            continue
        fields = {
            _clean(key).lower(): _clean(value) for key, value in item.items() if isinstance(value, str | int | float)
        }
        location = fields.get("location", "") if item is not document else ""
        if location or "tdm-reservation" in fields:
            path = parse_url(location).path if "://" in location else location
            is_rooted = path[:1] in ("/", "*")
            is_well_formed = is_rooted and not has_slips
            pattern = normalise_pattern(path if is_rooted else f"/{path}")
            reservation = fields.get("tdm-reservation", "").lower().removesuffix(".0")
            entries.append(Entry(pattern, reservation, fields.get("tdm-policy", ""), is_well_formed))
    return entries


def _clean(value: object) -> str:
    return str(value).strip().encode(errors="replace").decode()  # JSON can spell half of a surrogate pair.


class Field(NamedTuple):
    """A line of trust.txt, or of the ai.txt that has fields."""

    key: str
    value: str
    number: int
    line: str
    is_indented: bool


class SiteContent(Struct, array_like=True, gc=False):
    """All that each parser found in a body. Site stores keep it as an array, so the order of the fields matters."""

    robots: RobotsFile | None = None
    tdmrep: list[Entry] = []
    licence: list[Terms] | None = None
    mended_robots: RobotsFile | None = None
    fields: list[Field] = []
    syntax: tuple[Syntax, ...] = ("robots", "tdmrep", "rsl", "trust", "ai")
    """What the whole body is written in. Unless that was recorded, it passes for any kind of file."""
    is_cut: bool = False
    """Whether it goes on past the limit."""
    notice: Notice | None = None

    @property
    def has_rules(self) -> bool:
        return bool(self.robots or self.tdmrep or self.licence or self.mended_robots or self.fields)

    @property
    def is_web_page(self) -> bool:
        return self.syntax in (("page",), ("challenge",))


class SiteFile(Struct, gc=False):
    """A capture of a site file that speaks for a page."""

    url: str
    time: int
    content: SiteContent
    basis: Certainty
    """`stated` for the page's own site's file that was in force, and `inferred` for any other."""
    is_cut: bool = False
    is_unverified: bool = False
    is_replaced: bool = False

    def evidence(self, carrier: str, text: str, line: int | None = None, tdm_policy: str | None = None) -> Evidence:
        captured = datetime.fromtimestamp(self.time, UTC) if self.time else None
        return Evidence(
            carrier,
            text[:MAX_EVIDENCE_LENGTH],
            self.url,
            captured,
            line,
            tdm_policy,
            self.is_unverified,
            self.is_replaced,
        )


def glance_at(body: memoryview) -> SiteContent:
    """Tell what kind of file a body is, which is much quicker than reading its rules."""
    is_cut = len(body) > MAX_SITE_FILE_SIZE
    data = bytes(ascii_compatible(body[:MAX_SITE_FILE_SIZE]))
    return SiteContent(syntax=_syntax(data, is_cut), is_cut=is_cut)


def parse_site_file(body: memoryview) -> SiteContent:
    """Read a body with every parser that may find something in it."""
    content = glance_at(body)
    data = bytes(ascii_compatible(body[:MAX_SITE_FILE_SIZE]))
    if _JSON.match(data):
        content.tdmrep = parse_tdmrep(to_text(data), content.is_cut)
    elif content.is_cut:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]  # Half a pattern would match too much.
    content.robots = parse_robots(data)
    content.mended_robots = parse_mended_robots(data, content.robots)
    content.licence = _licence(data)
    if any(map(data.lower().__contains__, (b"training", b"site-url"))):
        content.fields = _parse_fields(to_text(data))
    if content.robots or {"robots", "blank"}.intersection(content.syntax):
        content.notice = find_notice(data)
    return content


def _licence(data: bytes) -> list[Terms] | None:
    return parse_rsl(to_text(data)) if _RSL.search(data, 0, 4096) else None


def _parse_fields(text: str) -> list[Field]:
    lines = enumerate(straighten_quotes(text).replace("\ufeff", "").splitlines(), 1)
    matches = ((number, match) for number, line in lines if (match := _FIELD.match(line)))
    fields = []
    for number, match in islice(matches, _MAX_FIELDS):
        key = match[2].lower()
        value = match[3].strip(" \t\"'")
        line = match[0].strip()[:MAX_EVIDENCE_LENGTH]
        is_indented = bool(match[1])
        fields.append(Field(key, value, number, line, is_indented))
    return fields


def _syntax(data: bytes, is_cut: bool) -> tuple[Syntax, ...]:
    """Name each syntax that a body could be written in."""
    if _licence(data) is not None:
        return ("rsl",)
    if _MARKUP.match(data):
        return ("challenge",) if _CHALLENGE.search(data[:20_000].lower()) else ("page",)
    if _JSON.match(data):
        text = to_text(data)
        with suppress(ValueError, RecursionError):
            return ("tdmrep",) if json.loads(text, strict=False) == [] or parse_tdmrep(text, is_cut) else ()
    # A pattern that starts with a line feed is found many times faster than one that may start anywhere.
    lines = b"\n" + data.lower().replace(b"\r", b"\n").replace(b"\xef\xbb\xbf", b"\n")
    return tuple(name for name, pattern in _TEXT_SYNTAXES.items() if pattern.search(lines))
