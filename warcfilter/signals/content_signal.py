"""Cloudflare's Content Signals."""

import re
from collections.abc import Iterator

from warcfilter.model import Certainty, Statement, quote
from warcfilter.signals.convention import (
    ROBOTS_TXT,
    Convention,
    Page,
    SiteContext,
    read_preference_metas,
    read_preferences,
)
from warcfilter.signals.parsers.rule_sets import Rule
from warcfilter.signals.parsers.text import straighten_quotes

SIGNAL = "content-signal"
_LABEL_LENGTH = len("ai-train")
# `train-ai` is the label of Content-Usage, which publishers mix up with this one.
_TRAINING = re.compile(r"""(?<![\w-])((?:ai-train|train-ai)\s*+[=:]\s*+["']?\w++)""", re.IGNORECASE)


def _refusal(preference: str) -> Certainty | None:
    """Tell how clearly a preference refuses training, or give None if it does not."""
    pairs = {"".join(pair.lower().split()) for pair in _TRAINING.findall(straighten_quotes(preference))}
    if "ai-train=no" in pairs:
        return "stated"
    if any(pair[_LABEL_LENGTH:].lstrip("=:\"'") in ("no", "n", "false", "0") for pair in pairs):
        return "malformed"
    return None


def _is_about_training(rule: Rule) -> bool:
    return bool(_TRAINING.search(straighten_quotes(rule.value)))


def read_page(page: Page) -> Iterator[Statement]:
    for line in page.headers.get("content-signal", ()):
        if basis := _refusal(line):
            yield Statement(SIGNAL, "training", basis=basis, evidence=quote("Content-Signal header", line))
    yield from read_preference_metas(page, SIGNAL, _refusal)


def read_site(site: SiteContext) -> Iterator[Statement]:
    return read_preferences(site, SIGNAL, _refusal, _is_about_training)


CONVENTION = Convention(
    title="Content Signals",
    signals=(SIGNAL,),
    headers=("content-signal",),
    tag_words={"meta": "-signal"},
    read_page=read_page,
    site_paths=(ROBOTS_TXT,),
    read_site=read_site,
)
