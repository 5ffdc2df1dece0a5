"""XMP metadata (ISO 16684-1). Its packets are designed to be found by scanning a file's bytes."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import stringzilla

from warcfilter.signals.parsers.text import to_text

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_ROOT = re.compile(rb"<((?:[\w.-]{1,40}:)?(?:xmpmeta|xapmeta|RDF|rsl))[\s>]")
_MAX_PACKETS = 16


def mentions(data: bytes, namespaces: tuple[str, ...]) -> bool:
    return any(stringzilla.contains(data, namespace.encode()) for namespace in namespaces)


def read_xmp(data: bytes, namespaces: tuple[str, ...], is_xml: bool = False) -> tuple[list[Element], bool]:
    """The packets that mention these namespaces, and whether all of them could be read."""
    if not mentions(data, namespaces):
        return [], True
    from warcfilter.signals.parsers.xml import parse_xml

    if is_xml:  # It may declare the namespaces outside the packet.
        document = parse_xml(to_text(data))
        if document.is_whole:
            return [document.root], True
    packets = list(islice((packet for packet in _packets(data) if mentions(packet, namespaces)), _MAX_PACKETS + 1))
    parsed = [parse_xml(to_text(packet)) for packet in packets[:_MAX_PACKETS]]
    is_whole = len(packets) <= _MAX_PACKETS and all(xml.is_whole for xml in parsed)
    return [xml.root for xml in parsed], is_whole


def property_values(root: Element, namespace: str, name: str) -> Iterator[str]:
    """Yield a property's values. Each may be an attribute, text, a resource, or the items of a list."""

    def is_wanted(tag: str) -> bool:
        return tag.startswith(namespace, 1) and tag.endswith(f"}}{name}")

    for element in root.iter():
        values = [value for key, value in element.items() if is_wanted(key)]
        if is_wanted(element.tag):
            items = [item.text or "" for container in element for item in (container, *container)]
            values += [element.text or "", *element.attrib.values(), *items]
        yield from filter(None, map(str.strip, values))


def has_whole_packet(data: bytes) -> bool:
    return stringzilla.contains(data, b"RDF>")


def _packets(data: bytes) -> Iterator[bytes]:
    position = 0
    while root := _ROOT.search(data, position):
        end = data.find(b"</" + root[1], root.end())
        if end < 0:
            position = len(data)
        else:
            position = data.find(b">", end) + 1
            if position == 0:  # The end tag is cut.
                position = len(data)
        yield data[root.start() : position]
