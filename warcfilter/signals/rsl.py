"""Really Simple Licensing 1.0: licences in a page or a file, and linked from it or from robots.txt.

A link gives only a statement that points to the licence. `read_site` follows it into the site stores, and says so if
none holds the licence. A refusal is passed around as its basis and its reason in words.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from warcfilter.model import UNREAD_TERMS, UNREADABLE, Certainty, Statement, quote
from warcfilter.signals.convention import ROBOTS_TXT, Convention, Page, SiteContext, robots_files, unread_terms
from warcfilter.signals.parsers.robots import NO_GROUP, RobotsFile
from warcfilter.signals.parsers.rsl import NAMESPACE, Offer, Terms, embedded_terms, parse_rsl
from warcfilter.signals.parsers.rule_sets import matchable_path, matches, normalise_pattern
from warcfilter.urls import Url, parse_url, resolve

SIGNAL = "rsl"
LINKED = "linked RSL licence"
_TYPE = "application/rsl+xml"
_TRAINING = frozenset({"all", "ai-all", "ai-train", "train-ai"})
_NO_FEE = ("free", "attribution")
_MAX_LICENCES = 1000
_MAX_URL_LENGTH = 2048
_NOT_A_PAGE = re.compile(
    r"(?i)\*|\.(?:jpe?g|png|gif|webp|avif|svg|mp[34]|m4a|webm|ogg|wav|pdf|epub|zip|csv|json)(?:$|\?)"
)
# RFC 8288, section 3.
_LINK = re.compile(r'<([^<>]*+)>((?:"[^"]*+"|[^,<"])*+)')
_PARAMETER = re.compile(r';\s*+([\w-]++)\s*+=\s*+(?:"([^"]*+)"|([^;\s]*+))')


def read_page(page: Page) -> Iterator[Statement]:
    scripts = dict.fromkeys(
        element.text
        for element in page.elements
        if element.tag == "script" and _is_rsl(element.attributes.get("type", ""))
    )
    links = dict.fromkeys(_links(page))
    if len(scripts) + len(links) > _MAX_LICENCES:
        yield Statement(UNREADABLE, "any", evidence=quote("RSL licences", f"there are more than {_MAX_LICENCES:,}"))
        return
    for text in scripts:
        licence = parse_rsl(text)
        if licence is None:
            yield unread_terms("inline RSL licence", "it is not a well-formed RSL document")
            continue
        refusal = _refusal(licence, parse_url(page.url)) or _under_canonical_url(licence)
        if refusal:
            basis, reason = refusal
            yield Statement(SIGNAL, "training", basis=basis, evidence=quote("inline RSL licence", reason))
    if page.media:
        for tree in page.media.trees:
            # Embedded terms name the file's canonical URL and travel with it, so their URL is not compared.
            refusal = _first_refusal(embedded_terms(tree))
            if refusal:
                basis, reason = refusal
                yield Statement(SIGNAL, "training", basis=basis, evidence=quote("embedded RSL licence", reason))
    for link in links:
        yield Statement(SIGNAL, "training", stance="points", link=resolve(page.url, link[:_MAX_URL_LENGTH]))


def _is_rsl(media_type: str) -> bool:
    return media_type.partition(";")[0].strip(" \t\n\f\r").lower() == _TYPE


def _links(page: Page) -> Iterator[str]:
    candidates = [element.attributes for element in page.elements if element.tag == "link"]
    for line in page.headers.get("link", ()):
        if _TYPE not in line.lower():
            continue
        for url, rest in _LINK.findall(line):
            parameters = {name.lower(): quoted or bare for name, quoted, bare in _PARAMETER.findall(rest)}
            candidates.append(parameters | {"href": url})
    for link in candidates:
        if _is_rsl(link.get("type", "")) and "license" in link.get("rel", "").lower().split() and link.get("href"):
            yield link["href"]


def is_pointer(statement: Statement) -> bool:
    """Whether a statement links to a licence."""
    return statement.signal == SIGNAL and statement.stance == "points"


def unread_licence(url: str) -> Statement:
    """Say that no site store held a linked licence."""
    return Statement(UNREAD_TERMS, "unknown", link=url, from_site=True, evidence=quote(LINKED, url))


def read_site(site: SiteContext) -> Iterator[Statement]:
    earlier_pointers = dict.fromkeys(filter(is_pointer, site.statements))
    for pointer in earlier_pointers:
        yield from _read_linked(site, pointer, is_known=True)
    for file, robots in robots_files(site, ROBOTS_TXT):
        for number, (reference, agents) in enumerate(licences_in(robots)):
            if number == _MAX_LICENCES:
                yield unread_terms("robots.txt", f"it names more than {_MAX_LICENCES:,} licences", from_site=True)
                break
            url = resolve(file.url, reference[:_MAX_URL_LENGTH])
            pointer = Statement(SIGNAL, "training", agents, file.basis, "points", url, from_site=True)
            yield pointer
            is_known = any(earlier.link == url for earlier in earlier_pointers)
            yield from _read_linked(site, pointer, is_known)


def licences_in(robots: RobotsFile) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each licence, and the agents that it is addressed to."""
    if "license" not in robots.kinds:
        return
    agents_of = defaultdict(list)
    for agent, groups in sorted(robots.groups_of.items()):
        for group in groups:
            agents_of[group].append(agent)
    for group in robots.kinds["license"]:
        agents = () if {"*", NO_GROUP}.intersection(agents_of[group]) else tuple(agents_of[group])
        for reference in dict.fromkeys(rule.value for rule in robots.all_rules("license", [group])):
            if re.match(r"(?i)(?:https?:)?/\S*$", reference):  # Some files name their own licence in words.
                yield reference, agents


def _read_linked(site: SiteContext, pointer: Statement, is_known: bool) -> Iterator[Statement]:
    """Read the licence that a pointer links to.

    `is_known` means that the link was found earlier. An unread licence was reported then, and is not reported again.
    """
    files = [file for file in site.fetch(str(pointer.link)) if file.content.licence is not None]
    if not (files or is_known):
        yield unread_licence(str(pointer.link))
    for file in files:
        if refusal := _refusal(file.content.licence or [], site.url):
            basis, reason = refusal
            # The refusal is only stated if the licence, the link to it and its capture all are.
            if basis == "stated":
                basis = pointer.basis
            if basis == "stated":
                basis = file.basis
            evidence = file.evidence(LINKED, reason)
            yield Statement(SIGNAL, "training", pointer.agents, basis, from_site=True, evidence=evidence)


def _refusal(licence: list[Terms], page: Url) -> tuple[Certainty, str] | None:
    """Give the refusal, if any, in those terms of a licence that name the page most narrowly."""
    ranked = [(_narrowness(terms.url, page), terms) for terms in licence]
    narrowest = max((rank for rank, _ in ranked), default=0)
    return _first_refusal(terms for rank, terms in ranked if rank == narrowest and rank)


def _under_canonical_url(licence: list[Terms]) -> tuple[Certainty, str] | None:
    """Take an inline licence for one whole URL to be about the page that holds it, and give its refusal.

    A page that is reached under many URLs names only one of them.
    """
    if len(licence) != 1:
        return None
    url = licence[0].url
    if not parse_url(url).host or _NOT_A_PAGE.search(url):
        return None
    refusal = _first_refusal(licence)
    if refusal is None:
        return None
    _, reason = refusal
    return "inferred", reason


def _first_refusal(applying: Iterable[Terms]) -> tuple[Certainty, str] | None:
    for terms in applying:
        if refusal := _why_refused(terms.offers):
            basis, reason = refusal
            if not terms.is_well_formed:
                basis = "malformed"
            return basis, f'content url="{terms.url}" {reason}'
    return None


def _narrowness(url: str, page: Url) -> float:
    """Rank how narrowly a licence's URL names a page, or give 0 if it does not. An empty URL is the page itself."""
    if not url:
        return float("inf")
    named = parse_url(url)
    if named.host and named.host.removeprefix("www.") != page.host.removeprefix("www."):
        return 0
    pattern = normalise_pattern(named.path if named.path[0] in "/*" else f"/{named.path}")
    return len(pattern) if matches(pattern, matchable_path(page)) else 0


def _why_refused(offers: list[Offer]) -> tuple[Certainty, str] | None:
    """Give the basis and reason, unless the offers leave training free for anyone."""
    prohibited = _TRAINING.intersection(usage for offer in offers for usage in offer.prohibits)
    if prohibited:
        return "stated", f"prohibits {min(prohibited)}"
    permitting = [offer for offer in offers if offer.permits is None or _TRAINING.intersection(offer.permits)]
    if offers and not permitting:
        return "stated", "permits only other uses"
    fees = [next((payment for payment in offer.payments if payment not in _NO_FEE), None) for offer in permitting]
    if fees and all(fees):
        return "stated", f"permits training for a fee ({fees[0]})"
    conditions = [offer.condition for offer, fee in zip(permitting, fees, strict=True) if not fee]
    if conditions and all(conditions):
        return "inferred", f"permits training {conditions[0]}"
    return None


CONVENTION = Convention(
    title="Really Simple Licensing",
    signals=(SIGNAL,),
    headers=("link",),
    tag_words={"link": "rsl[+&]", "script": "rsl[+&]"},
    script_marks=("/rsl",),  # In the licence's namespace or end tag, where no reference can hide it.
    xmp_namespaces=(NAMESPACE,),
    read_page=read_page,
    site_paths=(ROBOTS_TXT,),
    read_site=read_site,
)
