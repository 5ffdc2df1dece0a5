"""What a convention is given, and what it declares about itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from warcfilter.model import UNREAD_TERMS, Statement, quote
from warcfilter.parsers.html import Element
from warcfilter.parsers.media import Media
from warcfilter.parsers.site_file import SiteFile
from warcfilter.urls import Url


class Page(Struct, gc=False):
    """A capture, opened as far as the conventions need."""

    url: str
    headers: Mapping[str, Sequence[str]]
    elements: Sequence[Element]
    is_image: bool
    media: Media | None = None

    def xmp_values(self, namespace: str, name: str) -> list[str]:
        properties = self.media.xmp if self.media else ()
        return [found.value for found in properties if found.name == name and found.namespace.startswith(namespace)]

    def metas(self, name: str, attribute: str = "name") -> list[str]:
        """The content of each `<meta>` with this name."""
        return [
            element.attributes.get("content", "")
            for element in self.elements
            if element.tag == "meta" and element.keyword(attribute) == name
        ]


class Visit(Struct, gc=False):
    """A page's URL, with the site files that speak for it."""

    url: Url
    path: str
    """As patterns match it."""
    agents: frozenset[str]
    """Those to look up."""
    files: dict[str, list[SiteFile]]
    """By path, such as `/robots.txt`."""
    said: Sequence[Statement]
    """By the page itself."""
    fetch: Callable[[str], list[SiteFile]]
    """The store's captures of any other URL."""


class Convention(NamedTuple):
    title: str
    signals: tuple[str, ...]
    headers: tuple[str, ...] = ()
    """In lower case. A capture without any declared header or word is not shown to the conventions."""
    tag_words: Mapping[str, str] = {}
    """For each tag, a pattern in lower case that matches inside every start tag that can matter."""
    script_marks: tuple[str, ...] = ()
    """Plain words, one of which is in every page whose scripts can matter. Each costs a pass over every page."""
    xmp_namespaces: tuple[str, ...] = ()
    read_page: Callable[[Page], Iterable[Statement]] | None = None
    site_path: str | None = None
    read_site: Callable[[Visit], Iterable[Statement]] | None = None


def unread_terms(carrier: str, text: str, from_site: bool = False) -> Statement:
    return Statement(UNREAD_TERMS, "unknown", from_site=from_site, evidence=quote(carrier, text))
