"""XML from strangers: no entities, nothing fetched, and a bounded size."""

from contextlib import suppress
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml.ElementTree import XMLParser

MAX_XML_SIZE = 4 << 20
MAX_ELEMENTS = 100_000


class Xml(NamedTuple):
    root: Element
    """The tree of as much as could be read."""
    is_whole: bool


class _BoundedBuilder(TreeBuilder):
    """Builds a tree of a bounded size, and keeps its root for when the parser fails."""

    root = Element("")
    count = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        if self.count == MAX_ELEMENTS:
            raise ParseError("too many elements")
        element = super().start(tag, attributes)
        if self.count == 0:
            self.root = element
        self.count += 1
        return element


def parse_xml(text: str) -> Xml:
    builder = _BoundedBuilder()
    parser = XMLParser(target=builder)
    with suppress(ParseError, ValueError):  # defusedxml's refusals are ValueErrors.
        parser.feed(text[:MAX_XML_SIZE].strip())
        return Xml(parser.close(), True)
    return Xml(builder.root, False)


def split_name(name: str) -> tuple[str, str]:
    """The namespace and the local name."""
    namespace, _, local = name.rpartition("}")
    return namespace[1:], local
