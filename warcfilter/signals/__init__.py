"""The opt-out conventions, a file each. They see a capture and its site's files, never I/O or a policy."""

from warcfilter.model import UNREAD_TERMS, UNREADABLE, Capture, Statement, quote
from warcfilter.parsers.html import Element, ElementFinder
from warcfilter.parsers.media import read_media
from warcfilter.signals import (
    ai_txt,
    c2pa,
    content_signal,
    content_usage,
    iptc,
    learners,
    robots_directives,
    robots_txt,
    rsl,
    tdmrep,
    usage_token,
)
from warcfilter.signals.convention import Page, Visit, unread_terms

CONVENTIONS = [
    robots_directives.CONVENTION,
    tdmrep.CONVENTION,
    content_usage.CONVENTION,
    content_signal.CONVENTION,
    robots_txt.CONVENTION,
    usage_token.CONVENTION,
    ai_txt.CONVENTION,
    learners.CONVENTION,
    rsl.CONVENTION,
    iptc.CONVENTION,
    c2pa.CONVENTION,
]
SITE_PATHS = tuple(dict.fromkeys(convention.site_path for convention in CONVENTIONS if convention.site_path))
SIGNALS = sorted({UNREADABLE, UNREAD_TERMS}.union(*(convention.signals for convention in CONVENTIONS)))

_HEADERS = frozenset(name for convention in CONVENTIONS for name in convention.headers)
_NAMESPACES = tuple(name for convention in CONVENTIONS for name in convention.xmp_namespaces)
_PAGE_READERS = [convention.read_page for convention in CONVENTIONS if convention.read_page]
_ELEMENTS = ElementFinder(
    [pair for convention in CONVENTIONS for pair in convention.tag_words.items()],
    [mark for convention in CONVENTIONS for mark in convention.script_marks],
)
_UNREADABLE_PAGE = Statement(
    UNREADABLE, "any", evidence=quote("body", "the page cannot be decoded, or is over 64 MiB once decoded")
)


def read_capture_statements(capture: Capture) -> list[Statement]:
    """What a capture's own headers and body say."""
    statements: list[Statement] = []
    elements: list[Element] = []
    media, types = None, capture.content_type + capture.identified_type
    if capture.content is not None:
        media = read_media(capture.content, types, capture.is_truncated, _NAMESPACES)
        if capture.is_page:
            elements = _ELEMENTS.find(capture.content, is_xml="xhtml" in capture.content_type)
    elif capture.is_page:
        statements.append(_UNREADABLE_PAGE)
    elif "image/" in types or "pdf" in types or "epub" in types:
        statements.append(unread_terms("body", "the file cannot be decoded, or is over 64 MiB"))
    if media and media.unread:
        statements.append(unread_terms("metadata", media.unread))
    if elements or media or not _HEADERS.isdisjoint(capture.headers):
        page = Page(capture.url, capture.headers, elements, media.is_image if media else "image/" in types, media)
        for read_page in _PAGE_READERS:
            statements += read_page(page)
    return list(dict.fromkeys(statements))


def read_site_statements(visit: Visit) -> list[Statement]:
    """What a site's files say about one of its pages."""
    statements: list[Statement] = []
    for convention in CONVENTIONS:
        if convention.read_site and (visit.said or convention.site_path in visit.files):
            statements += convention.read_site(visit)
    return statements
