"""Really Simple Licensing 1.0 documents, read into terms and offers. What those refuse is judged elsewhere."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from warcfilter.signals.parsers.text import straighten_quotes

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

NAMESPACE = "https://rslstandard.org/rsl"
_FEEDS = ("rss", "feed", "RDF")
_EVERY_USER = {"commercial", "non-commercial"}
_KINDS_OF_USER = {*_EVERY_USER, "education", "government", "personal"}


class Offer(NamedTuple):
    """One `<license>` element."""

    permits: list[str] | None
    """None if it lists no usages, which leaves them all open."""
    prohibits: list[str]
    payments: list[str]
    condition: str = ""
    """What else keeps it from being a free licence for anyone, in words."""


class Terms(NamedTuple):
    """One `<content>` element."""

    url: str
    offers: list[Offer]
    is_well_formed: bool


def parse_rsl(text: str) -> list[Terms] | None:
    """Parse a licence, or give None if it is neither a whole RSL document nor a feed with RSL terms."""
    from warcfilter.signals.parsers.xml import parse_xml, split_name

    text = text.strip().removeprefix("<![CDATA[").removesuffix("]]>")
    root, is_well_formed = parse_xml(text)
    is_whole = is_well_formed
    if not is_well_formed:
        root, is_whole = parse_xml(straighten_quotes(text))
    namespace, name = split_name(root.tag)
    if is_whole and name in _FEEDS:
        # Terms without a URL would stand for every page, and are only for their item.
        return [terms for terms in embedded_terms(root) if terms.url] or None
    if not is_whole or name != "rsl" or (namespace and "rslstandard.org" not in namespace):
        return None
    prefix = f"{{{namespace}}}" if namespace else ""
    return _terms(root, prefix, is_well_formed and namespace == NAMESPACE)


def embedded_terms(root: Element) -> list[Terms]:
    """The terms anywhere in another XML document, such as an XMP packet."""
    return _terms(root.iter(), f"{{{NAMESPACE}}}", is_well_formed=True)


def _terms(elements: Iterable[Element], prefix: str, is_well_formed: bool) -> list[Terms]:
    """Read the `<content>` elements among these. `prefix` is their namespace in braces, or empty."""

    def attribute(element: Element, name: str, default: str = "") -> str:
        return (element.get(name) or element.get(prefix + name) or default).strip()

    def offer(licence: Element, server: str) -> Offer:
        def listed(name: str, kind: str) -> list[str] | None:
            """The words in the `<permits>` or `<prohibits>` of one type, or None if there is no such element."""
            lists = [
                element.text or ""
                for element in licence.findall(prefix + name)
                if attribute(element, "type", "usage").lower() == kind
            ]
            return re.findall(r"[\w-]+", " ".join(lists).lower()) if lists else None

        payments = []
        condition = ""  # Of several, the last one below is named.
        for payment in licence.findall(f"{prefix}payment"):
            parts = {part.tag.removeprefix(prefix) for part in payment}
            kind = attribute(payment, "type").lower()
            payments.append(kind or ("fee" if "amount" in parts else "free"))
            if not kind and parts & {"custom", "standard"}:
                condition = "under terms that are set elsewhere"
        users = listed("permits", "user")
        permits_only_some = users and "all" not in users and not _EVERY_USER.issubset(users)
        if permits_only_some or _KINDS_OF_USER.intersection(listed("prohibits", "user") or ()):
            condition = "only to some kinds of user"
        if listed("permits", "geo") or listed("prohibits", "geo"):
            condition = "only in some countries"
        if licence.find(f"{prefix}reporting") is not None:
            condition = "only with reports of its use"
        if server:
            condition = "only with a licence from its server"
        return Offer(listed("permits", "usage"), listed("prohibits", "usage") or [], payments, condition)

    return [
        Terms(
            attribute(content, "url"),
            [offer(licence, attribute(content, "server")) for licence in content.findall(f"{prefix}license")],
            is_well_formed,
        )
        for content in elements
        if content.tag == f"{prefix}content"
    ]
