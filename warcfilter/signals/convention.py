"""What a convention is given, and what it declares about itself."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from warcfilter.model import Statement
from warcfilter.parsers.html import Element
from warcfilter.parsers.site_file import SiteFile
from warcfilter.urls import Url


class Page(Struct, gc=False):
    """A capture, opened as far as the conventions need."""

    url: str
    headers: dict[str, list[str]]
    elements: Sequence[Element]
    is_image: bool

    def metas(self, name: str) -> list[str]:
        """The content of each `<meta>` with this name."""
        return [
            element.attributes.get("content", "")
            for element in self.elements
            if element.tag == "meta" and element.keyword("name") == name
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


class Convention(NamedTuple):
    title: str
    signals: tuple[str, ...]
    headers: tuple[str, ...] = ()
    """In lower case. A capture without any declared header or word is not shown to the conventions."""
    meta_words: tuple[str, ...] = ()
    """Patterns, one of which is in every `<meta>` that can matter."""
    other_words: tuple[str, ...] = ()
    """The same for `<link>` and `<script>`. Each costs one more pass over every page."""
    read_page: Callable[[Page], Iterable[Statement]] | None = None
    site_path: str | None = None
    read_site: Callable[[Visit], Iterable[Statement]] | None = None
