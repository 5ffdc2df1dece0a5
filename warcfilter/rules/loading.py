"""Makes a judge of the policy, the agents, the deny lists and the site store that a user names."""

import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, TypedDict, get_args

import msgspec

from warcfilter.agents import agent_token, likely_meant
from warcfilter.errors import UsageError, notify, redact
from warcfilter.rules.deny import DenyList
from warcfilter.rules.evidence import Forgettable
from warcfilter.rules.judge import Judge
from warcfilter.rules.policy import PRESETS, Policy
from warcfilter.rules.settings import Settings
from warcfilter.signals import SIGNALS
from warcfilter.sites.format import fetch_markers
from warcfilter.sites.remote import open_remote_store
from warcfilter.sites.store import SiteStore
from warcfilter.storage.locations import Location, Locations, as_list, normalise, scheme
from warcfilter.storage.opening import read_text


class Rules(TypedDict, total=False):
    """The keywords that say what is dropped."""

    policy: Location | None
    """A preset's name or a TOML file."""
    agents: Iterable[str]
    """Agents that are added to the policy's."""
    sites: Location | Literal[False] | None
    """A site store, or False to do without even the site files that came with the inputs."""
    deny: Locations | None
    forget: Iterable[str]
    """`deny` or `sites`: only what is given now counts, and not what an index or the inputs hold of that kind."""


def names_a_rule(rules: Rules) -> bool:
    named = (rules.get("policy"), None if rules.get("sites") is False else rules.get("sites"))
    return named != (None, None) or any(as_list(rules.get(name)) for name in ("agents", "deny", "forget"))  # type: ignore[arg-type]


def make_judge(rules: Rules, usual_policy: Policy = PRESETS["default"]) -> Judge:
    named, sites, deny = rules.get("policy"), rules.get("sites"), as_list(rules.get("deny"))
    policy = usual_policy if named is None else _load_policy(os.fspath(named))
    agents = {*policy.agents, *_agent_tokens(as_list(rules.get("agents")), "--agent")}
    forget = {name.strip().lower() for name in as_list(rules.get("forget"))}
    if unknown := forget.difference(get_args(Forgettable)):
        raise UsageError(f"--forget takes deny or sites, and not {min(unknown)!r}")
    return Judge(
        msgspec.structs.replace(policy, agents=tuple(sorted(agents))),
        () if sites is None or sites is False else (open_store(sites),),
        DenyList((redact(name), read_text(name)) for name in deny) if deny else None,
        tuple(each for each in get_args(Forgettable) if each in forget),
    )


def judge_in_place_of(stored: Sequence[Settings], rules: Rules) -> Judge | None:
    """A judge for indexes with these settings, or None if no rule is given. What is not given stays as it was."""
    if not names_a_rule(rules):
        return None
    judge = make_judge(rules, one_policy(stored) if rules.get("policy") is None else PRESETS["default"])
    # A preset's agents that an older catalogue lacked are covered by the caveat about older detectors.
    wanted = set(judge.policy.agents) - set(PRESETS[judge.policy.extends].agents)
    wanted.update(map(agent_token, as_list(rules.get("agents"))))
    for settings in stored:
        _refuse_unknown_agents(wanted, settings, judge)
    return judge


def _refuse_unknown_agents(wanted: set[str], stored: Settings, judge: Judge) -> None:
    """Only the site files that an index was made with can tell what they said to an agent that it did not look up."""
    missing = wanted - set(stored.agents_looked_up)
    if not (missing and stored.sites) or "sites" in judge.forget:
        return
    if any(store.has_grown_from(stored.sites) for store in judge.stores):
        return
    problem = f"the scan never looked up {', '.join(sorted(missing))} in robots.txt"
    if not judge.stores:
        raise UsageError(f"{problem}; give the site store with --sites")
    raise UsageError(
        f"{problem}, and this store lacks site files that it used; give one that has them all, "
        "or add --forget sites to go by this store alone"
    )


def one_policy(several: Iterable[Settings]) -> Policy:
    if len(policies := {settings.policy.as_today for settings in several}) > 1:
        raise UsageError("these indexes were written under different policies; choose one with --policy")
    return policies.pop()


def open_store(location: Location) -> SiteStore:
    """Open a finished store. One that is given by its URL is copied to the cache."""
    if scheme(url := normalise(location)):
        return open_remote_store(url)
    folder = Path(url).absolute()
    if fetch_markers(folder):
        raise UsageError(
            f"the site store {folder} is unfinished: a fetch is running, or was interrupted; run the same "
            f"`warcfilter sites fetch` again, or do without the rest by `warcfilter sites build -o {folder} --give-up`"
        )
    return SiteStore(folder)


def local_store(location: Location) -> Path:
    """Give the folder of a store that is to be written."""
    if scheme(path := normalise(location)):
        raise UsageError("a site store is written on a local or mounted disk; upload its folder afterwards")
    return Path(path).absolute()


class _PolicyFile(msgspec.Struct, forbid_unknown_fields=True):
    extends: str = "default"
    agents: list[str] | None = None
    drop: list[str] = []
    ignore: list[str] = []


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
    agents = preset.agents if file.agents is None else _agent_tokens(file.agents, name)
    return Policy(preset.extends, agents, drop, ignore)


def _signals(names: list[str], place: str) -> tuple[str, ...]:
    signals = sorted({name.strip().lower() for name in names})
    if unknown := [signal for signal in signals if signal not in SIGNALS]:
        raise UsageError(f"{place}: unknown signal {unknown[0]!r}; the signals are {', '.join(SIGNALS)}")
    return tuple(signals)


def _agent_tokens(names: Iterable[str], place: str) -> tuple[str, ...]:
    tokens = set()
    for name in names:
        if not agent_token(name) or re.search(r"[,;\s]", name.partition("/")[0].strip()):
            raise UsageError(f"{place}: {name!r} is not one agent's name, such as GPTBot")
        if meant := likely_meant(agent_token(name)):
            notify(f"Warning: {place}: {name!r} is no crawler that we know. Did you mean {meant}?")
        tokens.add(agent_token(name))
    return tuple(sorted(tokens))


def refuse_unknown(options: Iterable[str], known: type) -> None:
    """A misspelt `deny=` must not be passed over in silence."""
    if unknown := set(options) - known.__optional_keys__:  # type: ignore[attr-defined]
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
