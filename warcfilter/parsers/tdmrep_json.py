"""`/.well-known/tdmrep.json`."""

import json
import re
from typing import NamedTuple

from warcfilter.parsers.patterns import normalise_pattern
from warcfilter.urls import parse_url


class Entry(NamedTuple):
    pattern: str
    reservation: str
    """As text: `1`, `0`, `true` and so on."""
    policy: str
    is_well_formed: bool


def parse_tdmrep(text: str) -> list[Entry]:
    text, stray_commas = re.subn(r",(?=\s*+[\]}])", "", text)
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        return []
    entries = []
    for item in document if isinstance(document, list) else [document]:
        if not isinstance(item, dict):
            continue
        fields = {
            _clean(key).lower(): _clean(value) for key, value in item.items() if isinstance(value, str | int | float)
        }
        location = fields.get("location", "") if item is not document else ""
        if location or "tdm-reservation" in fields:
            path = parse_url(location).path if "://" in location else location
            is_well_formed = not stray_commas and path[:1] in ("/", "*")
            pattern = normalise_pattern(path if path[:1] in ("/", "*") else f"/{path}")
            reservation = fields.get("tdm-reservation", "").lower().removesuffix(".0")
            entries.append(Entry(pattern, reservation, fields.get("tdm-policy", ""), is_well_formed))
    return entries


def _clean(value: object) -> str:
    return str(value).strip().encode(errors="replace").decode()  # JSON can spell half of a surrogate pair.
