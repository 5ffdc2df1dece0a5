"""The words that every layer shares: a capture, what its publisher said, the verdict, and a batch of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from numbers import Real
from time import time as now
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct, field, structs

from warcfilter.urls import Url, parse_typed_url, parse_url

MAX_EVIDENCE_LENGTH = 300
_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)

UNREADABLE = "unreadable"
UNREAD_TERMS = "unread-terms"
DENY_LIST = "deny-list"

Use = Literal["training", "crawling", "search", "following", "caching", "excerpts", "any", "unknown"]
Stance = Literal["refuses", "allows", "points"]
Certainty = Literal["stated", "malformed", "inferred"]
Coverage = Literal["found", "borrowed", "absent", "blocked", "failing", "uncaptured", "unchecked"]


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
    """A statement that `points` only says where terms can be found, in `link`."""
    link: str | None = None
    from_site: bool = False
    """Whether it comes from looking in the site store, so that another store replaces it."""
    inherited: bool = False
    """Whether it was said of another capture, which this revisit, rendered copy or dataset row stands for."""
    evidence: Evidence | None = None

    def without_evidence(self) -> "Statement":
        return structs.replace(self, evidence=None) if self.evidence else self


class Verdict(Struct, frozen=True, gc=False):
    """What a policy makes of everything that was said about a capture."""

    dropped: bool = False
    deciding: Statement | None = None
    statements: tuple[Statement, ...] = ()
    robots_txt: Coverage = "unchecked"

    @property
    def reason(self) -> str | None:
        """The signal that dropped the capture."""
        return self.deciding.signal if self.deciding else None

    @property
    def signals(self) -> list[str]:
        """The signals that refuse something here, whatever the policy."""
        return sorted(
            {statement.signal for statement in self.statements if statement.stance == "refuses"} - {DENY_LIST}
        )

    @property
    def tdm_policy(self) -> str | None:
        """Where to ask for a licence."""
        urls = (statement.evidence.tdm_policy for statement in self.statements if statement.evidence)
        return next(filter(None, urls), None)


CLEAN = Verdict()


def any_refusal(verdicts: Sequence[Verdict]) -> Verdict:
    """Combine the verdicts on one page, so that it is dropped if any of them drops it."""
    if len(verdicts) == 1:
        return verdicts[0]
    firmest = max(verdicts, key=lambda verdict: (verdict.dropped, verdict.robots_txt != "unchecked"))
    statements = tuple(dict.fromkeys(statement for verdict in verdicts for statement in verdict.statements))
    return firmest if statements == firmest.statements else structs.replace(firmest, statements=statements)


def statements_about(statements: Iterable[Statement], url: Url, urls: Sequence[Url]) -> list[Statement]:
    """Of what was said about a document with several URLs, the part that may be about one of them."""
    others = {each.host for each in urls} - {url.host}
    places = ((each, each.evidence and each.evidence.url) for each in statements)
    return [each for each, place in places if (parse_url(place).host not in others if place else url == urls[0])]


@lru_cache(maxsize=256)
def parse_date(text: str | None) -> datetime | None:
    """Read an ISO 8601 or 14-digit time. One that makes no sense, as ClueWeb09's do not, gives None."""
    if text and len(text) == 14 and text.isdigit():
        text = f"{text[:8]}T{text[8:]}"
    try:
        date = datetime.fromisoformat(text or "")
        return date.astimezone(UTC) if date.tzinfo else date.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def milliseconds(time: datetime | None) -> int | None:
    """Count a time from 1970, taking one without a zone for UTC."""
    return time and ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND  # type: ignore[return-value]


def as_time(value: object) -> int | None:
    """Read a dataset's date in milliseconds. One that makes no sense gives None, which is the careful reading."""
    if isinstance(value, Real):
        return next(filter(None, (plausible(float(value) * scale) for scale in (1000, 1))), None)
    if value is not None and not isinstance(value, datetime):
        value = parse_date(str(value).strip().replace("/", "-"))
    return plausible(milliseconds(value)) if value else None


def plausible(time: float | None) -> int | None:
    """A time before the web or in the future is a placeholder, such as the year 1 or 9999."""
    return int(time) if time and 7e11 < time < (now() + 86400) * 1000 else None


class Batch(Struct, gc=False):
    """Consecutive captures or dataset rows of one input. The lists have an item for each."""

    ids: list[str | None] = field(default_factory=list)
    urls: list[Url | None] = field(default_factory=list)
    times: list[int | None] = field(default_factory=list)
    """When each was fetched, in milliseconds."""
    verdicts: list[Verdict] = field(default_factory=list)
    """A source fills in what each page said itself, and the judge puts the verdict in its place."""
    other_urls: dict[int, list[Url]] = field(default_factory=dict)
    """The further URLs of those rows that have several, by position."""
    are_documents: bool = False
    """Whether these are dataset rows, whose own statements only an index can tell."""
    unmatched: list[int] = field(default_factory=list)
    """The positions of the rows that the judge could not check."""
    matched_by_url: int = 0

    def locate(self, texts: Sequence[str | None], further: Mapping[int, Sequence[str]]) -> None:
        """Take the URLs as a dataset spells them: the first of each row, and the further ones by position."""
        self.urls = [parse_url(text) if text and text.startswith(("https://", "http://")) else None for text in texts]
        for position in {*further, *(n for n, url in enumerate(self.urls) if url is None)}:
            typed = (
                url for text in (texts[position], *further.get(position, ())) if text for url in parse_typed_url(text)
            )
            if urls := [url for url in dict.fromkeys(typed) if "." in url.host and " " not in url.host]:
                self.urls[position] = first = self.urls[position] or urls[0]
                if others := [url for url in urls if url != first]:
                    self.other_urls[position] = others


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
