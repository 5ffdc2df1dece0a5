"""IETF AI Preferences (draft-ietf-aipref-vocab-08 and -attach-05)."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from warcfilter.model import Certainty, Statement, quote
from warcfilter.signals.convention import (
    ROBOTS_TXT,
    Convention,
    Page,
    SiteContext,
    read_preference_metas,
    read_preferences,
)
from warcfilter.signals.parsers.text import straighten_quotes

SIGNAL = "content-usage"
# Those of earlier drafts, and that of Content-Signal, which publishers mix up with this one.
_OTHER_LABELS = frozenset({"tdm", "all", "bots", "ai", "genai", "train-genai", "ai-train"})
_NO = ("n", "no", "false", "?0", "0")
# Loosely a dictionary member. A string is matched whole, so that nothing inside it is taken for one.
_MEMBER = re.compile(r"""(?<![\w-])([\w-]++)\s*+[=:]\s*+(?:"([^"]*+)"|'?([\w?]++))""")


@lru_cache(maxsize=1024)
def _refusal(preference: str) -> Certainty | None:
    """Tell how clearly a preference refuses training, or give None if it does not."""
    import http_sf

    try:
        members: Any = http_sf.parse(preference.encode(), tltype="dictionary")
    except ValueError:
        loose_members = _MEMBER.findall(straighten_quotes(preference).lower())
        values = {label: quoted or bare for label, quoted, bare in loose_members}
    else:
        training = members.get("train-ai", (None,))[0]
        if isinstance(training, http_sf.Token) and training == "n":
            return "stated"
        values = {label: str(value).lower() for label, (value, _) in members.items()}
    labels = ["train-ai", "ai-train"] if "train-ai" in values else _OTHER_LABELS
    return "malformed" if any(values.get(label) in _NO for label in labels) else None


def read_page(page: Page) -> Iterator[Statement]:
    preference = ", ".join(filter(None, page.headers.get("content-usage", ())))
    if preference and (basis := _refusal(preference)):
        yield Statement(SIGNAL, "training", basis=basis, evidence=quote("Content-Usage header", preference))
    yield from read_preference_metas(page, SIGNAL, _refusal)


def read_site(site: SiteContext) -> Iterator[Statement]:
    return read_preferences(site, SIGNAL, _refusal, lambda rule: True)


CONVENTION = Convention(
    title="IETF AI Preferences (Content-Usage)",
    signals=(SIGNAL,),
    headers=("content-usage",),
    tag_words={"meta": "-usage"},
    read_page=read_page,
    site_paths=(ROBOTS_TXT,),
    read_site=read_site,
)
