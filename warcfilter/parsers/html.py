"""Finds the few elements of a page that can carry a signal, without parsing most pages at all.

A byte prefilter finds where the last tag that might matter is. Only a page that has one is tokenized, and only
up to there. The tokenizer builds no tree, so hostile nesting costs linear time.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from stringzilla import contains

from warcfilter.parsers.finder import Finder
from warcfilter.parsers.text import ascii_compatible, to_text

# Inside a tag, `>` can only stand in a quoted value (HTML Standard, 13.2.5.32 to 13.2.5.39).
_WITHIN_TAG = r"""[\s/](?:[^>]|=\s*"[^"]*"|=\s*'[^']*')*(?:=\s*"[^"]*|=\s*'[^']*)?"""
# Any word may be spelt with numeric references to its letters and hyphens. No named reference gives those.
_LETTER_REFERENCE = (
    r"&#(?:x0*(?:2d|[46][1-9a-f]|[57][0-9a])[^0-9a-f]|0*(?:45|6[5-9]|[789][0-9]|1[01][0-9]|12[0-2])[^0-9])"
)
_TAG_END = re.compile(rb">")
# The tokenizer reads <noscript> as a browser with scripts would. To a crawler its content is markup.
_NOSCRIPT = re.compile(r"<(?ai:noscript)")
_EMPTY_XML_ELEMENT = re.compile(r"<(?:script|style|title|textarea|iframe)\b[^<>]*/>")


class Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    text: str = ""
    """Of a script."""

    def keyword(self, attribute: str) -> str:
        return self.attributes.get(attribute, "").strip().lower()


class ElementFinder:
    def __init__(self, meta_words: list[str], link_words: list[str], script_words: list[str]) -> None:
        """A tag matters if it matches one of its patterns, and a script if it holds one of the plain words.

        Hyperscan is several times faster on one leading literal than on two, so each tag has its own pass.
        """
        self._finders = {
            tag: Finder(f"(?i)<{tag}{_WITHIN_TAG}(?:{'|'.join(words)}|{_LETTER_REFERENCE})")
            for tag, words in (("meta", meta_words), ("link", link_words))
        }
        self._script_words = [word.encode() for word in script_words]

    def find(self, page: memoryview, is_xml: bool) -> list[Element]:
        """Every element that matters, and perhaps others."""
        page, last = ascii_compatible(page), {}
        for tag, finder in self._finders.items():
            if end := finder.last_end(page):
                last[tag] = end
        for word in self._script_words:
            if contains(page, word):
                last["script"] = len(page)
        return parse_elements(page, last, len(page) + 1 if is_xml else max(last.values()), is_xml) if last else []


def parse_elements(page: memoryview, tags: Collection[str], through: int, is_xml: bool = False) -> list[Element]:
    """Those from the start of the page through the one that is open at the offset `through`."""
    from turbohtml import Tokenizer, TokenType

    tokenizer, start_tag, text = Tokenizer(), TokenType.START_TAG, TokenType.TEXT
    elements: list[Element] = []
    script: list[str] | None = None
    for is_past, piece in _pieces(page, through):
        markup = _NOSCRIPT.sub("<no-script", piece or "")
        if is_xml:
            markup = _EMPTY_XML_ELEMENT.sub("", markup)
        for token in tokenizer.close() if piece is None else tokenizer.feed(markup):
            if script is not None:
                if token.type is text:
                    script.append(token.data or "")
                    continue
                elements[-1], script = elements[-1]._replace(text="".join(script)), None
            if (tag := token.tag) in tags and tag and token.type is start_tag:
                elements.append(Element(tag, dict(reversed(token.attrs or ()))))
                script = [] if tag == "script" else None
            if is_past and script is None and token.type is not text:
                return elements
    if script:
        elements[-1] = elements[-1]._replace(text="".join(script))
    return elements


def _pieces(page: memoryview, through: int) -> Iterator[tuple[bool, str | None]]:
    """The text before the last byte of the last word, then growing pieces of the rest, then None."""
    start, end, step = 0, max(through - 1, 1), 128
    encoding = "iso2022_jp" if contains(page[:end], b"\x1b$") else "utf-8"  # Its kanji look like markup.
    while start < len(page):
        yield start > 0, to_text(page[start:end], encoding)
        tag_end = _TAG_END.search(page, end + step)
        start, end, step = end, tag_end.end() if tag_end else len(page), 4 * step
    yield True, None
