"""The words that every layer shares: a capture, what its publisher said, and the verdict."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, get_args

from msgspec import Struct, json, structs

from warcfilter.urls import Url

MAX_EVIDENCE_LENGTH = 300

UNREADABLE = "unreadable"
UNREAD_TERMS = "unread-terms"
DENY_LIST = "deny-list"
UNMATCHED = "unmatched"
UNCHECKED = "unchecked"
OUR_REASONS = (DENY_LIST, UNMATCHED, UNCHECKED)
"""These drop a row by the user's choice, and are no publisher's signal."""

Use = Literal["training", "crawling", "search", "following", "caching", "excerpts", "any", "unknown"]
Stance = Literal["refuses", "allows", "points", "withdrawn"]
Certainty = Literal["stated", "malformed", "inferred"]
Coverage = Literal["found", "absent", "blocked", "borrowed", "failing", "uncaptured", "unchecked"]
"""What is known of a site's robots.txt, from most to least."""
_RANKS = {coverage: rank for rank, coverage in enumerate(get_args(Coverage))}
Gap = Literal["blocked", "no answer", "too old", "never asked", "no site files"]
"""Why a site has not been heard."""
GAPS: tuple[Gap | None, ...] = (None, *get_args(Gap))
"""From the most that can be known of a site to the least."""
Outcome = Literal["dropped", "cleared", "unchecked"]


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
    unverified: bool = False
    """Whether the site file came over a connection whose certificate could not be verified."""
    replaced: bool = False
    """Whether the site has since answered with another file."""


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
    """Whether it was said of a capture at another URL or time, for which this revisit, copy or dataset row stands."""
    evidence: Evidence | None = None
    about: str | None = None
    """The URL that it is about. It is left out where that is the one URL of the capture or row that holds it."""
    copy: str | None = None
    """If what it is about is the original of one of the row's URLs, that URL."""

    def without_evidence(self) -> Statement:
        return structs.replace(self, evidence=None, about=None, copy=None) if self.evidence or self.about else self


encode_json = json.Encoder().encode
decode_statements = json.Decoder(tuple[Statement, ...]).decode


def encode_evidence(statements: Iterable[Statement]) -> bytes | None:
    """Spell as JSON those statements that tell more than a policy sees."""
    telling = [statement for statement in statements if statement.evidence or statement.about]
    return encode_json(telling) if telling else None


def with_evidence(bare: Iterable[Statement], evidence: bytes | str | None) -> tuple[Statement, ...]:
    """Put the statements in a text from `encode_evidence` in place of their bare forms."""
    telling = decode_statements(evidence) if evidence else ()
    covered = set(map(Statement.without_evidence, telling))
    return (*telling, *(statement for statement in bare if statement.without_evidence() not in covered))


class Findings(Struct, frozen=True, gc=False):
    """All that is known to have been said about a page, before a policy has judged it."""

    statements: tuple[Statement, ...] = ()
    robots_txt: Coverage = "unchecked"
    unmatched: bool = False
    """Whether this is a dataset row whose page nothing could check."""
    unheard: Gap | None = "no site files"
    """Why the site of one of its URLs has not been heard, or None if all have."""

    def with_evidence(self, evidence: bytes | str | None) -> Self:
        return structs.replace(self, statements=with_evidence(self.statements, evidence))

    def about(self, url: Url | str) -> Findings:
        """Name the URL in each statement that does not yet say what it is about."""
        if not self.statements:
            return self
        named = (each if each.about else structs.replace(each, about=str(url)) for each in self.statements)
        return Findings(tuple(named), self.robots_txt, self.unmatched, self.unheard)

    def for_a_copy(self, original: Url | str | None = None, copy: Url | str | None = None) -> Findings:
        """Keep what was said of an original, of which only so much can be inferred for a copy."""
        statements = []
        for statement in self.statements:
            basis = "inferred" if statement.basis == "stated" and statement.use != "any" else statement.basis
            if original:
                statement = structs.replace(statement, about=statement.about or str(original), copy=str(copy))
            statements.append(structs.replace(statement, basis=basis))
        return Findings(without_repeats(statements), unmatched=True)

    def as_unmatched(self) -> Findings:
        return Findings(self.statements, self.robots_txt, True, self.unheard)

    def with_gap(self, unheard: Gap | None) -> Findings:
        return Findings(self.statements, self.robots_txt, self.unmatched, unheard)

    def only_statements(self) -> Findings:
        """Keep what was said, and claim no check of the row's page or of its robots.txt."""
        return Findings(self.statements, unmatched=True)


NOTHING_SAID = Findings()
NEVER_CHECKED = Findings(unmatched=True)


def add_up(*several: Findings) -> Findings:
    """Keep every statement of every source. The page counts as checked if any of them has checked it."""
    statements: list[Statement] = []
    coverage: Coverage = "unchecked"
    unmatched = True
    unheard = GAPS[-1]
    for findings in several:
        statements += findings.statements
        if _RANKS[findings.robots_txt] < _RANKS[coverage]:
            coverage = findings.robots_txt
        unmatched &= findings.unmatched
        if findings.unheard != unheard:
            unheard = min(unheard, findings.unheard, key=GAPS.index)
    return Findings(without_repeats(statements), coverage, unmatched, unheard)


def without_repeats(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    return tuple(dict.fromkeys(statements) if len(statements) > 1 else statements)


def inherited(statements: Iterable[Statement]) -> Findings:
    return Findings(tuple(structs.replace(each, inherited=True) for each in statements))


class Verdict(Findings, frozen=True, gc=False):
    """What a policy makes of the findings."""

    dropped: bool = False
    deciding: Statement | None = None
    site_answered: datetime | None = None
    """When its site last answered. Of several sites, it is the one that has been silent longest."""

    def with_evidence(self, evidence: bytes | str | None) -> Self:
        statements = with_evidence(self.statements, evidence)
        bare = self.deciding and self.deciding.without_evidence()
        deciding = bare and next(statement for statement in statements if statement.without_evidence() == bare)
        return structs.replace(self, statements=statements, deciding=deciding)

    @property
    def is_kept_unmatched(self) -> bool:
        return self.unmatched and not self.dropped

    @property
    def outcome(self) -> Outcome:
        if self.dropped:
            return "dropped"
        return "unchecked" if self.unchecked_cause else "cleared"

    @property
    def unchecked_cause(self) -> str | None:
        """Why a row that is kept is not known to be clean."""
        if self.dropped:
            return None
        return UNMATCHED if self.unmatched else self.unheard

    @property
    def reason(self) -> str | None:
        """The signal that dropped the capture."""
        return self.deciding.signal if self.deciding else None

    @property
    def signals(self) -> list[str]:
        """The signals that refuse something here, whatever the policy."""
        return sorted({each.signal for each in self.statements if each.stance == "refuses"}.difference(OUR_REASONS))

    @property
    def tdm_policy(self) -> str | None:
        """Where to ask for a licence."""
        urls = (each.evidence.tdm_policy for each in self.statements if each.evidence and each.stance != "withdrawn")
        return next(filter(None, urls), None)
