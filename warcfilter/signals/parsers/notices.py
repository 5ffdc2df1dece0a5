"""Finds the sentence in a robots.txt's comments that reserves or forbids mining or training.

Comments are joined into paragraphs, and those are cut into sentences. A notice is a sentence with a use, such as
"data mining", and a refusal, such as "prohibited". The phrases of each language are in `notices.toml`.
"""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from warcfilter.model import MAX_EVIDENCE_LENGTH
from warcfilter.signals.parsers.text import to_text

_COMMENTED_RULE = re.compile(
    r"(?i)(?:user-agent|(?:dis)?allow|sitemap|crawl-delay)\s*:\s*\S*$|content-(?:signal|usage)\s*:"
)
_ADDRESS = re.compile(r"(?<!\S)(?:/|\S{1,100}(?:://|@))\S*")
_ASIDE = r"\([^()]{0,80}\bno \w{1,8} training\)"
"""In a heading, such words in brackets describe the crawlers below it."""
_SIGNS = {"*": "[a-z]*+", " … ": "(?![a-z]).{0,60}?(?<![a-z])", " ": "[^a-z0-9]{0,8}"}
_ANY_SPELLING = r"(?:[^\0-~]{1,6}|[a-z?]{0,2})"


class Notice(NamedTuple):
    line: int
    sentence: str


class _Phrases(NamedTuple):
    use: re.Pattern[str]
    refusal: re.Pattern[str]
    exception: re.Pattern[str]
    passed_over: re.Pattern[str]
    permission: re.Pattern[str]
    condition: re.Pattern[str]
    clause_end: re.Pattern[str]
    sentence_end: re.Pattern[str]


def find_notice(data: bytes) -> Notice | None:
    """Give the first notice in a file, if it has one."""
    if b"#" not in data:
        return None
    for line, comment in _comments(data):
        phrases = _phrases()
        if not phrases.use.search(" ".join(comment.lower().split())):
            continue
        start = 0
        for end in phrases.sentence_end.finditer(comment):
            written = comment[start : end.end()]
            start = end.end()
            sentence = " ".join(written.split())
            words = _ADDRESS.sub("", sentence.lower())
            use = phrases.use.search(words)
            if use and _refuses_a_use(words, phrases):
                lines_before = comment.count("\n", 0, start - len(written.lstrip()))
                return Notice(line + lines_before, _quoted(sentence, use))
    return None


def _refuses_a_use(sentence: str, phrases: _Phrases) -> bool:
    """Whether a sentence refuses a use that it names.

    The refusal may stand in another clause than the use, as before a list. A permission covers only its own clause.
    """
    sentence = phrases.passed_over.sub("", sentence)
    clauses = phrases.clause_end.split(sentence)
    if not phrases.refusal.search(sentence) or any(map(phrases.exception.search, clauses)):
        return False
    unpermitted = ",".join(clause for clause in clauses if not _permits(clause, phrases))
    return bool(phrases.use.search(unpermitted))


def _permits(clause: str, phrases: _Phrases) -> bool:
    if not phrases.permission.search(clause):
        return False
    return not (phrases.refusal.search(clause) or phrases.condition.search(clause))


def _quoted(sentence: str, use: re.Match[str]) -> str:
    """Shorten a sentence to the length of evidence, keeping the part that names the use."""
    if len(sentence) <= MAX_EVIDENCE_LENGTH:
        return sentence
    start = use.end() + 50 - MAX_EVIDENCE_LENGTH
    if start > 0:
        sentence = "…" + sentence[start + 1 :]
    return sentence[:MAX_EVIDENCE_LENGTH]


def _comments(data: bytes) -> Iterator[tuple[int, str]]:
    """Each paragraph of comments, and the number of its first line."""
    lines: list[str] = []
    first = 0
    for number, line in enumerate([*data.splitlines(), b"end"], 1):  # The added line closes the last paragraph.
        rule, _, comment = line.removeprefix(b"\xef\xbb\xbf").partition(b"#")
        text = _mended(to_text(comment)).strip("#=*_ \t") if comment else ""
        if _COMMENTED_RULE.match(text) or not text.strip("-"):
            text = ""
        # A rule ends a paragraph. So does an empty line, unless it follows a colon or a semicolon.
        if lines and (rule.strip() or not (text or "".join(lines[-3:]).endswith((":", ";")))):
            yield first, "\n".join(lines)
            lines = []
        if text and rule.strip():
            yield number, text
        elif text or lines:
            if not lines:
                first = number
            lines.append(text)


def _mended(text: str) -> str:
    """Undo a second encoding as UTF-8, so that the sentence can be quoted as it was written."""
    with suppress(UnicodeError):
        return text.encode("cp1252").decode()
    return text


@cache
def _phrases() -> _Phrases:
    languages = tomllib.loads(Path(__file__).with_name("notices.toml").read_text("utf-8")).values()

    def any_of(kind: str) -> str:
        patterns = (_pattern(phrase) for language in languages for phrase in language[kind])
        return f"(?:{'|'.join(patterns)})(?![a-z])"

    abbreviations = "".join(rf"(?<!\b{word})" for language in languages for word in language["abbreviations"])
    full_stop = rf"(?=[.!])(?<!\b[a-z])(?<!\s\d){abbreviations}[.!](?=\s++(?![\d§]))"
    name = rf"(?:(?!\b{any_of('refusals')}|\b{any_of('conditions')})[^:§]){{0,80}}?"
    owner = rf"(?:©|^\(c\)|copyright (?=\d|\(c\))){name}(?=[,.|-] {any_of('formulas')}\W*$)"
    return _Phrases(
        use=re.compile(rf"(?<![a-z0-9]){any_of('uses')}(?![\s.-]+{any_of('other_things')})"),
        refusal=re.compile(rf"(?<![a-z]){any_of('refusals')}"),
        exception=re.compile(rf"(?<![a-z]){any_of('exceptions')}"),
        passed_over=re.compile(rf"{owner}|{_ASIDE}|(?<![a-z]){any_of('lookalikes')}"),
        permission=re.compile(rf"(?<![a-z]){any_of('permissions')}"),
        condition=re.compile(rf"(?<![a-z]){any_of('conditions')}"),
        clause_end=re.compile(rf"[,;]| {any_of('contrasts')} "),
        sentence_end=re.compile(rf"(?i){full_stop}|\b{any_of('formulas')}(?=\n(?-i:[A-Z]))|\Z"),
    )


def _pattern(phrase: str) -> str:
    """Turn a phrase of `notices.toml` into a regular expression."""
    return re.sub(r" … |[ *]|[^\0-~]", lambda sign: _SIGNS.get(sign[0], _ANY_SPELLING), phrase)
