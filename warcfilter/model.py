"""The words that every layer shares: a capture, what its publisher said, and the verdict."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from warcfilter.urls import Url

MAX_EVIDENCE_LENGTH = 300

UNREADABLE = "unreadable"
UNREAD_TERMS = "unread-terms"
DENY_LIST = "deny-list"

Use = Literal["training", "crawling", "search", "following", "caching", "excerpts", "any", "unknown"]
Stance = Literal["refuses", "allows", "points"]
Basis = Literal["stated", "malformed", "inferred"]
Coverage = Literal["found", "borrowed", "absent", "failing", "uncaptured", "unchecked"]


class Capture(Struct, gc=False):
    """One fetched resource: a response, resource or revisit record."""

    url: str
    address: Url
    """`url`, normalised."""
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

    @property
    def is_page(self) -> bool:
        """Whether either type says HTML or XHTML, or neither is given."""
        types = self.content_type + self.identified_type
        return "html" in types or not types

    @property
    def body(self) -> bytes | None:
        """A copy of `content`."""
        return None if self.content is None else bytes(self.content)


class Evidence(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where a statement was found, and in which words."""

    carrier: str
    text: str
    url: str | None = None
    """Of the site file or licence."""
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
    basis: Basis = "stated"
    """`malformed`: plain, but its spec would ignore it. `inferred`: said of something close to the capture."""
    stance: Stance = "refuses"
    """A statement that `points` only says where terms can be found, in `link`."""
    link: str | None = None
    from_site: bool = False
    """Whether it comes from looking in the site store, so that another store replaces it."""
    inherited: bool = False
    """Whether it was said of the capture that this revisit repeats."""
    evidence: Evidence | None = None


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
        return sorted({said.signal for said in self.statements if said.stance == "refuses"} - {DENY_LIST})

    @property
    def tdm_policy(self) -> str | None:
        """Where to ask for a licence."""
        urls = (said.evidence.tdm_policy for said in self.statements if said.evidence)
        return next(filter(None, urls), None)
