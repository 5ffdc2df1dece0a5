"""Reads a policy from a preset's name or a TOML file."""

import os
import re
import tomllib
from collections.abc import Iterable

import msgspec

from warcfilter.agents import agent_token
from warcfilter.errors import UsageError, redact
from warcfilter.policy import PRESETS, Policy
from warcfilter.signals import SIGNALS
from warcfilter.storage.text import read_text


class _PolicyFile(msgspec.Struct, forbid_unknown_fields=True):
    extends: str = "default"
    agents: list[str] | None = None
    drop: list[str] = []
    ignore: list[str] = []


def load_policy(name: str) -> Policy:
    if preset := PRESETS.get(name.lower()):
        return preset
    if "://" not in name and not os.path.exists(name):
        raise UsageError(f"the policy {name!r} is neither a file nor one of {', '.join(PRESETS)}")
    text, name = read_text(name), redact(name)
    try:
        table = tomllib.loads(text)
        if len(keys := {key.lower(): value for key, value in table.items()}) < len(table):
            raise UsageError(f"{name}: a key is given twice, in different letter case")
        file = msgspec.convert(keys, _PolicyFile)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {error}; the keys are extends (a name), agents, drop and ignore (lists)") from None
    preset = PRESETS.get(file.extends.strip().lower())
    if preset is None:
        raise UsageError(f"{name}: extends = {file.extends!r} is not one of {', '.join(PRESETS)}")
    drop, ignore = _signals(file.drop, name), _signals(file.ignore, name)
    if both := set(drop) & set(ignore):
        raise UsageError(f"{name}: {min(both)!r} is in both drop and ignore")
    agents = preset.agents if file.agents is None else agent_tokens(file.agents, name)
    return Policy(preset.extends, agents, drop, ignore)


def _signals(names: list[str], place: str) -> tuple[str, ...]:
    signals = sorted({name.strip().lower() for name in names})
    if unknown := [signal for signal in signals if signal not in SIGNALS]:
        raise UsageError(f"{place}: unknown signal {unknown[0]!r}; the signals are {', '.join(SIGNALS)}")
    return tuple(signals)


def agent_tokens(names: Iterable[str], place: str) -> tuple[str, ...]:
    tokens = set()
    for name in names:
        if not agent_token(name) or re.search(r"[,;\s]", name.partition("/")[0].strip()):
            raise UsageError(f"{place}: {name!r} is not one agent's name, such as GPTBot")
        tokens.add(agent_token(name))
    return tuple(sorted(tokens))
