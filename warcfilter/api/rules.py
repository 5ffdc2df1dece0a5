"""Reads the policy, the agents, the deny list and the site store that a user names."""

import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

import msgspec

from warcfilter.agents import agent_token
from warcfilter.api.options import Location, Rules
from warcfilter.deny import DenyList
from warcfilter.errors import UsageError, redact
from warcfilter.index.reader import Index
from warcfilter.judging import Judge
from warcfilter.policy import PRESETS, Policy
from warcfilter.signals import SIGNALS, SITE_PATHS
from warcfilter.sites.store import SiteStore
from warcfilter.storage.locations import normalise, scheme
from warcfilter.storage.text import read_text


class _PolicyFile(msgspec.Struct, forbid_unknown_fields=True):
    extends: str = "default"
    agents: list[str] | None = None
    drop: list[str] = []
    ignore: list[str] = []


def make_judge(rules: Rules, usual_policy: Policy = PRESETS["default"]) -> Judge:
    named, added, deny = rules.get("policy"), rules.get("agents") or (), rules.get("deny")
    policy = usual_policy if named is None else _load_policy(os.fspath(named))
    agents = _agents([*policy.agents, *([added] if isinstance(added, str) else added)], "--agent")
    return Judge(
        msgspec.structs.replace(policy, agents=agents),
        None if (sites := rules.get("sites")) is None else SiteStore(local_store(sites), SITE_PATHS),
        None if deny is None else DenyList(read_text(os.fspath(deny)).splitlines(), redact(os.fspath(deny))),
    )


def judge_for(index: Index, rules: Rules) -> Judge | None:
    """None if no rule is given. What is not given stays as the index has it."""
    if not rules.get("agents") and all(rules.get(name) is None for name in ("policy", "sites", "deny")):
        return None
    policies = {settings.policy for settings in index.settings}
    if len(policies) > 1 and rules.get("policy") is None:
        raise UsageError("these indexes were written under different policies; choose one with --policy")
    judge = make_judge(rules, policies.pop())
    for settings in () if judge.sites else index.settings:
        if settings.sites and (missing := set(judge.policy.agents) - set(settings.agents_looked_up)):
            raise UsageError(
                f"the scan never looked up {', '.join(sorted(missing))} in robots.txt; give the site store with --sites"
            )
    return judge


def local_store(location: Location) -> Path:
    if scheme(path := normalise(location)):
        raise UsageError("a site store must be a folder on a local or mounted disk; copy it there first")
    return Path(path)


def _load_policy(name: str) -> Policy:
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
    return Policy(preset.extends, preset.agents if file.agents is None else _agents(file.agents, name), drop, ignore)


def _signals(names: list[str], place: str) -> tuple[str, ...]:
    signals = sorted({name.strip().lower() for name in names})
    if unknown := [signal for signal in signals if signal not in SIGNALS]:
        raise UsageError(f"{place}: unknown signal {unknown[0]!r}; the signals are {', '.join(SIGNALS)}")
    return tuple(signals)


def _agents(names: Iterable[str], place: str) -> tuple[str, ...]:
    tokens = set()
    for name in names:
        if not agent_token(name) or re.search(r"[,;\s]", name.partition("/")[0].strip()):
            raise UsageError(f"{place}: {name!r} is not one agent's name, such as GPTBot")
        tokens.add(agent_token(name))
    return tuple(sorted(tokens))
