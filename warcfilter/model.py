"""The words that every layer shares: a capture, what its publisher said, the verdict, and a batch of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, compress, count
from operator import not_
from typing import Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct, field, structs

from warcfilter.urls import Url, parse_typed_url, parse_url

MAX_EVIDENCE_LENGTH = 300

Result = TypeVar("Result")

UNREADABLE = "unreadable"
UNREAD_TERMS = "unread-terms"
DENY_LIST = "deny-list"
UNMATCHED = "unmatched"

Use = Literal["training", "crawling", "search", "following", "caching", "excerpts", "any", "unknown"]
Stance = Literal["refuses", "allows", "points", "withdrawn"]
Certainty = Literal["stated", "malformed", "inferred"]
Coverage = Literal["found", "absent", "blocked", "borrowed", "failing", "uncaptured", "unchecked"]
"""What is known of a site's robots.txt, from most to least."""
_COVERAGES = get_args(Coverage)
_POSITION = re.compile(r"[/_:#-]\d{1,9}\Z")
_SHORTEST_UNIQUE_ID = 16


class Extract(Struct, gc=False):
    """What a WAT file has in place of a body."""

    is_empty: bool
    is_parsed: bool
    """Whether the extractor read the body as HTML."""
    has_corrupt_headers: bool
    texts: Sequence[Any]
    """Each `<meta>` and `<link>` as bytes of JSON, which are quicker to search than to decode."""
    element: Callable[[int], tuple[str, dict[str, str]]]
    """Gives the tag and the attributes of one of them."""


class Capture(Struct, gc=False):
    """One fetched resource: a response, resource or revisit record."""

    url: str
    address: Url
    """The URL in its normal spelling."""
    headers: Mapping[str, Sequence[str]]
    """Every line of each HTTP header, under its name in lower case."""
    content: memoryview | None
    """The body with its transfer and content codings undone, or None if they cannot be."""
    status: int | None = None
    content_type: str = ""
    """The `Content-Type` header, in lower case."""
    identified_type: str = ""
    record_id: str | None = None
    fetch_time: datetime | None = None
    digest: str | None = None
    is_truncated: bool = False
    extract: Extract | None = None

    @property
    def is_page(self) -> bool:
        """Whether either type says HTML or XHTML, or neither is given."""
        types = self.content_type + self.identified_type
        return "html" in types or not types

    @property
    def body(self) -> bytes | None:
        """The decoded body as bytes of its own."""
        return None if self.content is None else bytes(self.content)


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a statement was found, and in which words."""

    carrier: str
    text: str
    url: str | None = None
    """The address of the site file or licence that holds the words."""
    captured: datetime | None = None
    line: int | None = None
    tdm_policy: str | None = None
    last_captured: datetime | None = None
    """The time of the newest capture of the site file that says the same."""
    is_later: bool = False
    """Whether the capture only counts as the newest, since another was in force when the page was fetched."""


def quote(carrier: str, text: str, tdm_policy: str | None = None) -> Evidence:
    return Evidence(carrier, text[:MAX_EVIDENCE_LENGTH], tdm_policy=tdm_policy)


class Statement(Struct, frozen=True, omit_defaults=True, gc=False):
    """One thing that was said about one use of a capture."""

    signal: str
    use: Use
    agents: tuple[str, ...] = ()
    """To whom it applies; empty for everyone. `*` is any crawler that a site file does not name."""
    basis: Certainty = "stated"
    """`malformed`: plain, but its spec would ignore it. `inferred`: said of something close to the capture."""
    stance: Stance = "refuses"
    """One that `points` only says where terms are, in `link`. The user has taken back a `withdrawn` one."""
    link: str | None = None
    from_site: bool = False
    """Whether it comes from looking in a site store."""
    inherited: bool = False
    """Whether it was said of another capture, which this revisit, rendered copy or dataset row stands for."""
    evidence: Evidence | None = None
    about: str | None = None
    """The URL that it is about. It is left out where that is the one URL of the capture or row that holds it."""

    def without_evidence(self) -> "Statement":
        return structs.replace(self, evidence=None, about=None) if self.evidence or self.about else self

    def subjects(self, urls: Sequence[Url]) -> list[Url]:
        """What it is about, in a row with these URLs. Index format 2 did not say, but a site file's host tells."""
        if self.about:
            return [parse_url(self.about)]
        host = self.evidence and self.evidence.url and len(urls) > 1 and parse_url(self.evidence.url).host
        return [url for url in urls if url.host == host] or list(urls[:1])


class Findings(Struct, frozen=True, gc=False):
    """All that is known to have been said about a page, before a policy has judged it."""

    statements: tuple[Statement, ...] = ()
    robots_txt: Coverage = "unchecked"
    unmatched: bool = False
    """Whether this is a dataset row whose page nothing could check."""

    def about(self, url: Url) -> "Findings":
        """Name the URL in each statement that does not yet say what it is about."""
        named = (each if each.about else structs.replace(each, about=str(url)) for each in self.statements)
        return Findings(tuple(named), self.robots_txt, self.unmatched) if self.statements else self


NOTHING_SAID, NEVER_CHECKED = Findings(), Findings(unmatched=True)
SILENT = {coverage: Findings(robots_txt=coverage) for coverage in _COVERAGES}


def add_up(*several: Findings) -> Findings:
    """Evidence only adds up: every statement stays, and the page counts as checked if any source has checked it."""
    statements = dict.fromkeys(statement for each in several for statement in each.statements)
    coverage = min((each.robots_txt for each in several), key=_COVERAGES.index)
    return Findings(tuple(statements), coverage, all(each.unmatched for each in several))


def inherited(statements: Iterable[Statement]) -> Findings:
    return Findings(tuple(structs.replace(each, inherited=True) for each in statements))


class Verdict(Findings, frozen=True, gc=False):
    """What a policy makes of the findings."""

    dropped: bool = False
    deciding: Statement | None = None

    @property
    def is_kept_unchecked(self) -> bool:
        return self.unmatched and not self.dropped

    @property
    def reason(self) -> str | None:
        """The signal that dropped the capture."""
        return self.deciding.signal if self.deciding else None

    @property
    def signals(self) -> list[str]:
        """The signals that refuse something here, whatever the policy."""
        return sorted({each.signal for each in self.statements if each.stance == "refuses"} - {DENY_LIST, UNMATCHED})

    @property
    def tdm_policy(self) -> str | None:
        """Where to ask for a licence."""
        urls = (each.evidence.tdm_policy for each in self.statements if each.evidence and each.stance != "withdrawn")
        return next(filter(None, urls), None)


class Batch(Struct, gc=False):
    """Consecutive captures or dataset rows of one input. The lists have an item for each."""

    ids: list[str | None] = field(default_factory=list)
    urls: list[Url | None] = field(default_factory=list)
    times: list[int | None] = field(default_factory=list)
    """When each was fetched, in milliseconds."""
    findings: list[Findings] = field(default_factory=list)
    """What each page said itself, as far as the source can tell."""
    other_urls: dict[int, list[Url]] = field(default_factory=dict)
    """The further URLs of those rows that have several, by position."""
    unreadable: dict[int, str] = field(default_factory=dict)
    """The rows with a value in a URL column that could not be read, each with that column and value."""
    verdicts: list[Verdict] = field(default_factory=list)
    """The judge fills these in."""
    matched_by_url: int = 0

    def identify(
        self, ids: Sequence[str | None], texts: Sequence[str | None], further: Mapping[int, Sequence[str]]
    ) -> None:
        """Take the ids and URLs as a dataset spells them: the first URL of each row, and the others by position."""
        self.ids = [each if each and (each[0] == "<" or not _is_position(each)) else None for each in ids]
        self.urls = [parse_url(text) if text and text.startswith(("https://", "http://")) else None for text in texts]
        for position in {*further, *compress(count(), map(not_, self.urls))}:
            written = filter(None, (texts[position], *further.get(position, ())))
            typed = dict.fromkeys(chain.from_iterable(map(parse_typed_url, written)))
            if urls := [url for url in typed if "." in url.host and " " not in url.host]:
                self.urls[position] = first = self.urls[position] or urls[0]
                if others := [url for url in urls if url != first]:
                    self.other_urls[position] = others
        self.findings = [NOTHING_SAID if url else NEVER_CHECKED for url in self.urls]


def _is_position(row_id: str) -> bool:
    """A row number, also after a file's name, would match the rows of any other dataset."""
    return not row_id.startswith("urn:") and (len(row_id) < _SHORTEST_UNIQUE_ID or bool(_POSITION.search(row_id)))


def map_shared(function: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
    """Most rows share their findings with many others, so call the function once for each distinct object."""
    distinct = dict(zip(map(id, items), items, strict=True))
    results = dict(zip(distinct, map(function, distinct.values()), strict=True))
    return list(map(results.__getitem__, map(id, items)))


AnyBatch = TypeVar("AnyBatch", bound=Batch)


class Reading(Generic[AnyBatch]):
    """One pass over one input. A new kind of input is a subclass of this, and nothing else."""

    def batches(self) -> Iterator[AnyBatch]:
        raise NotImplementedError

    def link(self, judged: Iterable[AnyBatch]) -> Iterable[AnyBatch]:
        """Pass verdicts on to the records that depend on others, and keep the order."""
        return judged

    def write_kept(self, batch: AnyBatch) -> None:
        """Add what is kept to the filtered file, if one is being written."""

    def index_columns(self, batch: AnyBatch) -> dict[str, Any]:
        """The batch's values for those columns of the index that depend on the format."""
        raise NotImplementedError

    def finish(self, receipt: Any) -> None:
        """Complete the filtered file, and add to the input's receipt what only the format knows."""
