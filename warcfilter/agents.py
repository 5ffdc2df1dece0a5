"""Crawler names: how they are compared, and the catalogue of known ones."""

import re
import tomllib
from pathlib import Path

# RFC 9309's product token (2.2.1), with digits because real names such as AI2Bot have them.
_TOKEN = re.compile(r"\*(?=[\s/]|$)|[A-Za-z0-9_-]*")
_CATALOGUE = tomllib.loads(Path(__file__).with_name("agents.toml").read_text("utf-8"))


def agent_token(name: str) -> str:
    """Turn a name such as `GPTBot/1.2` into the token `gptbot`."""
    match = _TOKEN.match(name.strip())
    return match[0][:100].lower() if match else ""


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


CATALOGUE_DATE = str(_CATALOGUE["date"])
TRAINING = frozenset(map(agent_token, _CATALOGUE["training"]))
MIXED_PURPOSE = frozenset(map(agent_token, _CATALOGUE["mixed_purpose"]))
NEWER = frozenset(map(agent_token, _CATALOGUE["newer"]))
ALWAYS_LOOKED_UP = TRAINING | MIXED_PURPOSE | {"*"}
_NAMES = {agent_token(name): name for kind in ("training", "mixed_purpose", "other") for name in _CATALOGUE[kind]}
KNOWN = frozenset(_NAMES)
_BY_LETTERS = {_letters(name): token for token, name in _NAMES.items()}


def meant_token(name: str) -> str:
    """Like `agent_token`, but a known name may have other spaces or hyphens, as in `Google Extended`."""
    return _BY_LETTERS.get(_letters(name.partition("/")[0])) or agent_token(name)


def likely_meant(token: str) -> str | None:
    """The known name of which an unknown one looks like a misspelling."""
    from difflib import get_close_matches

    return None if token in KNOWN else next((_NAMES[near] for near in get_close_matches(token, KNOWN, 1, 0.8)), None)
