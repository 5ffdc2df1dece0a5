"""The TDM Reservation Protocol (W3C community report, 2024).

A reservation is 1 or 0, and has several carriers. The strongest with a valid value decides: a document's metadata,
then a meta tag, then a header, and last the site's `tdmrep.json`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from warcfilter.model import Certainty, Stance, Statement, quote
from warcfilter.signals.convention import Convention, Page, SiteContext
from warcfilter.signals.parsers.rule_sets import matches
from warcfilter.signals.parsers.text import straighten_quotes

SIGNAL = "tdmrep"
PATH = "/.well-known/tdmrep.json"
_NAMESPACE = "http://www.w3.org/ns/tdmrep"
_MAX_URL_LENGTH = 2048
_MALFORMED_RESERVATIONS = frozenset({"true", "yes", '"1"', "'1'", "1/", "1;"})


class _Carrier(NamedTuple):
    name: str
    reservations: list[str]
    policies: Sequence[str]
    is_in_spec: bool = True
    """If the spec does not know this carrier, its 1 is malformed and its 0 lifts nothing."""


def read_page(page: Page) -> Iterator[Statement]:
    # A proxy may join repeated header lines with commas.
    from_header = [value for line in page.headers.get("tdm-reservation", ()) for value in line.split(",")]
    strongest_first = [
        *_in_document(page),
        _Carrier("meta tag", page.metas("tdm-reservation"), page.metas("tdm-policy")),
        _Carrier("malformed meta tag", page.misplaced_metas("tdm-reservation"), [], is_in_spec=False),
        _Carrier("tdm-reservation header", from_header, page.headers.get("tdm-policy", [])),
    ]
    policies = (url.strip()[:_MAX_URL_LENGTH] for carrier in strongest_first for url in carrier.policies)
    policy = next(filter(None, policies), None)

    def statement(carrier: _Carrier, value: str, basis: Certainty, stance: Stance = "refuses") -> Statement:
        evidence = quote(carrier.name, f"tdm-reservation: {value}", policy if stance == "refuses" else None)
        return Statement(SIGNAL, "training", basis=basis, stance=stance, evidence=evidence)

    for carrier in strongest_first:
        values = {straighten_quotes(value).strip().lower() for value in carrier.reservations}
        if "1" in values and carrier.is_in_spec:
            yield statement(carrier, "1", "stated")
            return
        malformed = values & {"1", *_MALFORMED_RESERVATIONS}
        if malformed:
            yield statement(carrier, min(malformed), "malformed")
        if "0" in values and carrier.is_in_spec:
            yield statement(carrier, "0", "stated", "allows")
            return
    if policy:
        yield Statement(SIGNAL, "training", stance="points", link=policy)


def _in_document(page: Page) -> Iterator[_Carrier]:
    if not page.media:
        return
    if page.media.kind == "pdf":
        reservations = page.xmp_values(_NAMESPACE, "reservation")
        policies = page.xmp_values(_NAMESPACE, "policy")
        yield _Carrier("PDF metadata", reservations, policies)
    elif page.media.epub_metas:
        reservations = [value for name, value in page.media.epub_metas if name == "tdm:reservation"]
        policies = [value for name, value in page.media.epub_metas if name == "tdm:policy"]
        yield _Carrier("EPUB metadata", reservations, policies)


def read_site(site: SiteContext) -> Iterator[Statement]:
    """Read the site's `tdmrep.json`, unless the page has a valid value, which replaces it."""
    page_statements = [
        statement
        for statement in site.statements
        if statement.signal == SIGNAL and not (statement.from_site or statement.inherited)
    ]
    if any(statement.stance != "points" and statement.basis == "stated" for statement in page_statements):
        return
    page_policy = next((statement.link for statement in page_statements if statement.link), None)
    for file in site.files.get(PATH, ()):
        for pattern, reservation, policy, is_well_formed in file.content.tdmrep:
            if not matches(pattern, site.path):
                continue
            if reservation == "1" or reservation in _MALFORMED_RESERVATIONS:
                text = f"location: {pattern}, tdm-reservation: {reservation}"
                policy_url = page_policy or policy[:_MAX_URL_LENGTH] or None
                evidence = file.evidence("tdmrep.json", text, None, policy_url)
                basis = file.basis if is_well_formed and reservation == "1" else "malformed"
                yield Statement(SIGNAL, "training", basis=basis, from_site=True, evidence=evidence)
            if is_well_formed or reservation == "0":
                break  # The first match counts.


CONVENTION = Convention(
    title="TDM Reservation Protocol",
    signals=(SIGNAL,),
    headers=("tdm-reservation", "tdm-policy"),
    tag_words={"meta": "dm-[rp]"},
    xmp_namespaces=(_NAMESPACE,),
    read_page=read_page,
    site_paths=(PATH,),
    site_syntax=("tdmrep",),
    read_site=read_site,
)
