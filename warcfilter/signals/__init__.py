"""The opt-out conventions, a file each. They see a capture and its site's files, never I/O or a policy."""

from warcfilter.model import UNREAD_TERMS, UNREADABLE, Capture, Statement, quote
from warcfilter.parsers.html import Element, ElementFinder
from warcfilter.signals import (
    ai_txt,
    content_signal,
    content_usage,
    learners,
    robots_directives,
    robots_txt,
    tdmrep,
    usage_token,
)
from warcfilter.signals.convention import Page, Visit

CONVENTIONS = [
    robots_directives.CONVENTION,
    tdmrep.CONVENTION,
    content_usage.CONVENTION,
    content_signal.CONVENTION,
    robots_txt.CONVENTION,
    usage_token.CONVENTION,
    ai_txt.CONVENTION,
    learners.CONVENTION,
]
SITE_PATHS = tuple(dict.fromkeys(convention.site_path for convention in CONVENTIONS if convention.site_path))
SIGNALS = sorted({UNREADABLE, UNREAD_TERMS}.union(*(convention.signals for convention in CONVENTIONS)))

_HEADERS = frozenset(name for convention in CONVENTIONS for name in convention.headers)
_PAGE_READERS = [convention.read_page for convention in CONVENTIONS if convention.read_page]
_ELEMENTS = ElementFinder(
    [word for convention in CONVENTIONS for word in convention.meta_words],
    [word for convention in CONVENTIONS for word in convention.other_words],
)
_UNREADABLE_PAGE = Statement(
    UNREADABLE, "any", evidence=quote("body", "the page cannot be decoded, or is over 64 MiB once decoded")
)


def read_capture_statements(capture: Capture) -> list[Statement]:
    """What a capture's own headers and body say."""
    statements: list[Statement] = []
    elements: list[Element] = []
    types = capture.content_type + capture.identified_type
    if "html" in types or not types:
        if capture.content is None:
            statements.append(_UNREADABLE_PAGE)
        else:
            elements = _ELEMENTS.find(capture.content, is_xml="xhtml" in capture.content_type)
    if elements or not _HEADERS.isdisjoint(capture.headers):
        page = Page(capture.url, capture.headers, elements, is_image="image/" in types)
        for read_page in _PAGE_READERS:
            statements += read_page(page)
    return list(dict.fromkeys(statements))


def read_site_statements(visit: Visit) -> list[Statement]:
    """What a site's files say about one of its pages."""
    statements: list[Statement] = []
    for convention in CONVENTIONS:
        if convention.read_site and convention.site_path in visit.files:
            statements += convention.read_site(visit)
    return statements
