"""The opt-out conventions, a file each. They see a capture and its site's files, never I/O or a policy."""

from warcfilter.model import UNREAD_TERMS, UNREADABLE, Capture, Statement, quote
from warcfilter.parsers.html import Element, ElementFinder
from warcfilter.signals import content_signal, content_usage, learners, robots_directives, tdmrep
from warcfilter.signals.convention import Page

CONVENTIONS = [module.CONVENTION for module in (robots_directives, tdmrep, content_usage, content_signal, learners)]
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
