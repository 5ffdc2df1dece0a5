"""Finds the few elements of a page that can carry a signal, without parsing most pages at all.

A byte prefilter finds the tags that might matter. Only a page that has one is tokenized, and only up to the last,
to tell real elements from text that looks like them. The tokenizer builds no tree, so hostile nesting costs
linear time.
"""

import re
import threading
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from html import unescape
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import pyperscan
from msgspec import Struct
from stringzilla import contains

from warcfilter.model import Extract
from warcfilter.signals.parsers.text import ascii_compatible, straighten_quotes, to_text


class Finder(threading.local):
    """Searches with Hyperscan, many times faster than `re`. Each thread compiles its own scanner on first use."""

    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._scanner: pyperscan.BlockScanner | None = None
        self._ends: list[int] = []

    def ends(self, data: memoryview) -> list[int]:
        """Each offset at which a match ends, in order."""
        ends = self._ends
        if self._scanner is None:
            database = pyperscan.BlockDatabase(pyperscan.Pattern(self._pattern.encode()))
            self._scanner = database.build(ends, _collect)
        ends.clear()
        self._scanner.scan(data)
        return ends[:]


def _collect(ends: list[int], _tag: object, _start: int, end: int) -> pyperscan.Scan:
    ends.append(end)
    return pyperscan.Scan.Continue


if TYPE_CHECKING:
    from turbohtml import Token, Tokenizer

# Inside a tag, `>` can only stand in a quoted value (HTML Standard, 13.2.5.32 to 13.2.5.39).
_WITHIN_TAG = r"""[\s/](?:[^>]|=\s*"[^"]*"|=\s*'[^']*')*(?:=\s*"[^"]*|=\s*'[^']*)?"""
# Any word may be spelt with numeric references to its letters and hyphens. No named reference gives those.
_LETTER_REFERENCE = (
    r"&#(?:x0*(?:2d|[46][1-9a-f]|[57][0-9a])[^0-9a-f]|0*(?:45|6[5-9]|[789][0-9]|1[01][0-9]|12[0-2])[^0-9])"
)
_ATTRIBUTE = re.compile(r'(?<!\S)([^\s=]++)=("[^"]*+")')
_TAG_END = re.compile(rb">")
_HTML_START = re.compile(
    rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<\?xml[^>]*>\s*)?<(?:!--|(?:!doctype html|html|head|meta|script|iframe|h1|div|font"
    rb"|table|a|style|title|b|body|br|p)[\s>])"
)
_NOSCRIPT = Finder("(?i)<noscript")
_EMPTY_XML_ELEMENT = re.compile(rb"<(?:script|style|title|textarea|iframe)\b[^<>]*/>")
_ISO_2022_KANJI = b"\x1b$"


def looks_like_html(data: memoryview) -> bool:
    """Whether a body starts as those do that browsers sniff for pages (MIME Sniffing Standard, 7.1)."""
    return bool(_HTML_START.match(ascii_compatible(data[:1024])))


class Element(Struct, gc=False):
    tag: str
    attributes: dict[str, str]
    text: str = ""
    """The content, if the element is a script."""
    is_mended: bool = False

    def keyword(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip().lower()

    def mended(self) -> Element | None:
        """The element as it was meant, if it has curly or backslashed quotes, or `value` in place of `content`."""
        attributes = self.attributes
        if any(straighten_quotes(value[:1]) != value[:1] or value[:2] == '\\"' for value in attributes.values()):
            # To a tokenizer those quote nothing, so a value with spaces has fallen apart into more attributes.
            written = " ".join(f"{name}={value}" if value else name for name, value in attributes.items())
            written = straighten_quotes(written).replace('\\"', '"')
            attributes = attributes | {name: value.strip('"') for name, value in _ATTRIBUTE.findall(written)}
        if self.tag == "meta" and "value" in attributes and not attributes.get("content"):
            attributes = attributes | {"content": attributes["value"]}
        if attributes == self.attributes:
            return None
        return Element(self.tag, attributes, self.text, is_mended=True)


def with_mended(elements: list[Element]) -> list[Element]:
    """The elements, followed by a mended copy of each that has a slip."""
    if not elements:
        return elements
    return [*elements, *filter(None, map(Element.mended, elements))]


class ElementFinder:
    """Finds the elements that the conventions have asked for, in a page or in a WAT record."""

    def __init__(self, tag_words: list[tuple[str, str]], script_marks: list[str]) -> None:
        """A tag matters if a pattern for it matches inside it. Scripts are sought only in a page with one of the marks.

        Hyperscan is several times faster on one leading literal than on two, so each tag has its own pass.
        """
        words: defaultdict[str, str] = defaultdict(lambda: _LETTER_REFERENCE)
        for tag, pattern in tag_words:
            words[tag] += f"|{pattern}"
        finders = {tag: Finder(f"(?i)<{tag}{_WITHIN_TAG}(?:{pattern})") for tag, pattern in words.items()}
        self._scripts = finders.pop("script", None)
        self._others = list(finders.values())
        self._in_json = Finder("(?i)" + "|".join([*words.values(), r"\\u00[4-7]"]))
        self._script_marks = [mark.encode() for mark in script_marks]

    def find(self, page: memoryview, is_xml: bool) -> list[Element]:
        """Every element that matters, and perhaps others."""
        page = ascii_compatible(page)
        ends = self._ends(page)
        if not ends:
            return []
        elements = []
        for reading in _readings(page, is_xml):
            reading_ends = ends if reading is page else self._ends(reading)
            if reading_ends:
                offsets = _one_for_each_tag(reading, sorted(reading_ends))
                elements += elements_at(reading, offsets)
        return elements

    def find_in_extract(self, extract: Extract) -> list[Element]:
        """Every element of a WAT record that matters. Older extractors left character references as they were."""
        ends = self._in_json.ends(memoryview(b"".join(extract.texts)))
        if not ends:
            return []
        limits = list(accumulate(map(len, extract.texts)))
        numbers = dict.fromkeys(bisect_left(limits, end) for end in ends)
        return [
            Element(tag, {name: unescape(value) for name, value in attributes.items()})
            for tag, attributes in map(extract.element, numbers)
        ]

    def _ends(self, page: memoryview) -> list[int]:
        ends = []
        for finder in self._others:
            ends += finder.ends(page)
        for mark in self._script_marks:
            if self._scripts and contains(page, mark):
                return ends + self._scripts.ends(page)
        return ends


def _readings(page: memoryview, is_xml: bool) -> list[memoryview]:
    """Give the versions of a page that are to be tokenized, which is usually just the page.

    Kanji in ISO-2022-JP look like markup. The escape that starts them also strays into other encodings, so such a page
    is read both ways. In XML a script or a title may close itself, which an HTML tokenizer would miss.
    """
    readings = [page]
    if contains(page, _ISO_2022_KANJI):
        readings.append(memoryview(to_text(page, "iso2022_jp").encode()))
    if is_xml:
        return [memoryview(_EMPTY_XML_ELEMENT.sub(b"", reading)) for reading in readings]
    return readings


def _one_for_each_tag(page: memoryview, ends: list[int]) -> list[int]:
    """The offset of each match's last byte. Those without a `>` between them are in one tag, so the first will do."""
    offsets = []
    number = 0
    while number < len(ends):
        offsets.append(ends[number] - 1)
        tag_end = _TAG_END.search(page, offsets[-1])
        number = bisect_right(ends, tag_end.end(), number) if tag_end else len(ends)
    return offsets


def elements_at(page: memoryview, offsets: list[int]) -> list[Element]:
    """For each offset, the element whose start tag is open there or, if none is, perhaps the next one."""
    from turbohtml import Tokenizer, TokenType

    tokenizer = Tokenizer(capture_source=True)
    script = None  # The script whose text is being read.
    elements: list[Element] = []
    # Past the last offset there is seldom more to read than the end of one tag.
    tag_end = _TAG_END.search(page, offsets[-1])
    near = tag_end.end() if tag_end else len(page)
    text = _as_text(page[:near])
    tokens: Iterator[Token] = tokenizer.feed(text[: offsets[0]])
    for start, stop in pairwise([*offsets, None]):
        deque(tokens, 0)  # What lies between the offsets only moves the tokenizer on.
        tokens = tokenizer.feed(text[start:stop]) if stop else _last_tokens(tokenizer, text[start:], page[near:])
        # Read up to the next tag and, if that starts a script, on to the script's end.
        for token in tokens:
            if token.type is TokenType.TEXT:
                if script:
                    script.text += _decoded(token.data or "")
                continue
            script = None
            if token.type is TokenType.START_TAG:
                elements.append(_element(token))
                script = elements[-1] if token.tag == "script" else None
            if not script:
                break
    return elements


def _last_tokens(tokenizer: Tokenizer, near: str, rest: memoryview) -> Iterator[Token]:
    yield from tokenizer.feed(near)
    yield from tokenizer.feed(_as_text(rest))
    yield from tokenizer.close()


def _element(token: Token) -> Element:
    if token.source and not token.source.isascii():
        from turbohtml import tokenize

        token = next(tokenize(_decoded(token.source)))
    attributes: dict[str, str] = {}
    for name, value in token.attrs or ():
        attributes.setdefault(name, value)
    return Element(token.tag or "", attributes)


def _decoded(text: str) -> str:
    return to_text(text.encode("latin-1", "replace"))


def _as_text(page: memoryview) -> str:
    """Decode a page as Latin-1, which keeps its offsets and costs nothing. Only what is kept is decoded properly.

    The tokenizer reads <noscript> as a browser with scripts would. To a crawler it holds markup, so it is renamed.
    """
    renamed = bytearray(page)
    if page:
        for end in _NOSCRIPT.ends(page):
            renamed[end - 1] = ord("_")
    return renamed.decode("latin-1")
