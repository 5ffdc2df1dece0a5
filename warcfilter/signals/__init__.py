"""The opt-out conventions, a file each. They see a capture and its site's files, never I/O or a policy.

`read_statements` asks the conventions what a capture says itself, and `read_site_statements` what its site's files say.
Each convention declares the headers, tags and paths that it reads, so a page without any of them asks none.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

from warcfilter.model import (
    NOTHING_SAID,
    UNREAD_TERMS,
    UNREADABLE,
    Capture,
    Extract,
    Findings,
    Statement,
    quote,
)
from warcfilter.signals import (
    ai_training_rules,
    ai_txt,
    c2pa,
    content_signal,
    content_usage,
    iptc,
    learners,
    legal_notice,
    robots_directives,
    robots_txt,
    rsl,
    tdmrep,
    trust_txt,
    usage_token,
)
from warcfilter.signals.convention import Page, SiteContext, unread_terms
from warcfilter.signals.parsers.html import Element, ElementFinder, looks_like_html, with_mended
from warcfilter.signals.parsers.media import is_text, read_media

CONVENTIONS = [
    robots_directives.CONVENTION,
    tdmrep.CONVENTION,
    content_usage.CONVENTION,
    content_signal.CONVENTION,
    robots_txt.CONVENTION,
    legal_notice.CONVENTION,
    usage_token.CONVENTION,
    ai_training_rules.CONVENTION,
    ai_txt.CONVENTION,
    trust_txt.CONVENTION,
    learners.CONVENTION,
    rsl.CONVENTION,
    iptc.CONVENTION,
    c2pa.CONVENTION,
]
SITE_PATHS = {path: convention.site_syntax for convention in CONVENTIONS for path in convention.site_paths}
"""The path of each site file, and what a real one is written in."""
SIGNALS = sorted({UNREADABLE, UNREAD_TERMS}.union(*(convention.signals for convention in CONVENTIONS)))

_HEADERS = frozenset(name for convention in CONVENTIONS for name in convention.headers)
_NAMESPACES = tuple(name for convention in CONVENTIONS for name in convention.xmp_namespaces)
_ELEMENTS = ElementFinder(
    [pair for convention in CONVENTIONS for pair in convention.tag_words.items()],
    [mark for convention in CONVENTIONS for mark in convention.script_marks],
)
_UNKNOWN_TYPE = re.compile(r"octet-stream|unknown|\*/\*|^$")
_SURELY_NO_PAGE = re.compile(r"^(?:image|audio|video|font)/|pdf|epub|json|msword|officedocument|(?<!html)[+/]xml")
_UNREADABLE_PAGE = Statement(
    UNREADABLE, "any", evidence=quote("body", "the page cannot be decoded, or is over 64 MiB once decoded")
)


def read_statements(capture: Capture) -> Findings:
    """Read what a capture's own headers and body say. This runs for each record, so it stays in one piece."""
    statements: list[Statement] = []
    elements: list[Element] = []
    media = None
    types = capture.content_type + capture.identified_type
    if extract := capture.extract:
        elements = with_mended(_ELEMENTS.find_in_extract(extract))
        statements += _unseen_in(extract, capture)
    elif capture.content is not None:
        media = read_media(capture.content, types, capture.is_truncated, _NAMESPACES)
        if capture.is_page or (_UNKNOWN_TYPE.search(capture.content_type) and looks_like_html(capture.content)):
            elements = with_mended(_ELEMENTS.find(capture.content, is_xml="xhtml" in capture.content_type))
    elif capture.is_page:
        statements.append(_UNREADABLE_PAGE)
    elif "image/" in types or "pdf" in types or "epub" in types:
        statements.append(unread_terms("body", "the file cannot be decoded, or is over 64 MiB"))
    if media and media.unread:
        statements.append(unread_terms("metadata", media.unread))
    has_headers = not _HEADERS.isdisjoint(capture.headers)
    if elements or media or has_headers:
        is_image = media.is_image if media and media.kind != "other" else "image/" in types
        if len(elements) == 1 and not (has_headers or media or is_image or statements) and _is_short_meta(elements[0]):
            return _read_lone_meta(tuple(elements[0].attributes.items()))
        statements += _read_page(Page(capture.url, capture.headers, elements, is_image, media))
    return _findings(statements)


def _findings(statements: Iterable[Statement]) -> Findings:
    distinct = tuple(dict.fromkeys(statements))
    return Findings(distinct) if distinct else NOTHING_SAID


def _read_page(page: Page) -> Iterator[Statement]:
    for convention in CONVENTIONS:
        if convention.read_page and (page.elements or page.media or any(map(page.headers.get, convention.headers))):
            yield from convention.read_page(page)


def _is_short_meta(element: Element) -> bool:
    return element.tag == "meta" and sum(map(len, chain(*element.attributes.items()))) < 500


@lru_cache(maxsize=1024)
def _read_lone_meta(attributes: tuple[tuple[str, str], ...]) -> Findings:
    """Read a page whose only signal is one meta tag. Many pages share one, such as `noindex, follow`."""
    return _findings(_read_page(Page("", {}, [Element("meta", dict(attributes))], is_image=False)))


def _unseen_in(extract: Extract, capture: Capture) -> Iterator[Statement]:
    """Say what a WAT record cannot show of its capture, so that the gap is not taken for silence."""
    is_page = capture.is_page
    types = capture.content_type + capture.identified_type
    # The extractor goes by the identified type, and servers call all kinds of files HTML.
    if not extract.is_parsed and _SURELY_NO_PAGE.search(capture.identified_type):
        is_page = False
        types = capture.identified_type
    if is_page and not (extract.is_parsed or extract.is_empty):
        yield Statement(UNREADABLE, "any", evidence=quote("WAT record", "its extractor could not parse the page"))
    elif not (extract.is_empty or is_text(types)):
        yield unread_terms("WAT record", "it does not show what is inside a file")
    elif extract.has_corrupt_headers:
        yield unread_terms("WAT record", "its extractor found the headers corrupt")


def read_site_statements(site: SiteContext) -> list[Statement]:
    """What a site's files say about one of its pages."""
    statements: list[Statement] = []
    for read_site in _site_readers(tuple(SITE_PATHS if site.statements else site.files)):
        statements += read_site(site)
    for path, files in site.files.items():
        for file in files:
            if file.is_cut:
                evidence = file.evidence(path[1:], "the file is cut short, or goes on past 2 MiB")
                statements.append(Statement(UNREAD_TERMS, "unknown", from_site=True, evidence=evidence))
    return statements


@lru_cache(maxsize=256)
def _site_readers(paths: tuple[str, ...]) -> list[Callable[[SiteContext], Iterable[Statement]]]:
    """Give the functions of the conventions that read any of these files."""
    return [
        convention.read_site
        for convention in CONVENTIONS
        if convention.read_site and not set(paths).isdisjoint(convention.site_paths)
    ]
