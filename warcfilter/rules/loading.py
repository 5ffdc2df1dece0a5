"""Makes a judge of the policy, the agents, the deny lists and the site store that a user names.

Knows the options' names and the format of a policy file, and refuses what is misspelt. It judges nothing.
"""

import math
import os
import re
import shlex
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

import msgspec

from warcfilter.agents import agent_token, likely_meant
from warcfilter.errors import UsageError, notify, redact
from warcfilter.rules.deny import DenyList
from warcfilter.rules.evidence import Forgettable
from warcfilter.rules.judge import Choice, Judge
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
    unchecked: Choice | None
    """What becomes of the rows that are not known to be clean."""
    max_age: float | None
    """An answer that is more days old than this counts as none."""


def names_a_rule(rules: Rules) -> bool:
    """Whether the user gave any rule. `sites=False` is none."""
    sites = None if rules.get("sites") is False else rules.get("sites")
    named = {rules.get("policy"), sites, rules.get("unchecked"), rules.get("max_age")}
    return named != {None} or any(as_list(rules.get(name)) for name in ("agents", "deny", "forget"))  # type: ignore[arg-type]


def make_judge(rules: Rules, usual_policy: Policy = PRESETS["default"]) -> Judge:
    """Check the rules, read the files that they name, and make their judge. `usual_policy` holds if none is named."""
    policy_name = rules.get("policy")
    sites = rules.get("sites")
    deny = as_list(rules.get("deny"))
    policy = usual_policy if policy_name is None else _load_policy(os.fspath(policy_name))
    agents = {*policy.agents, *_agent_tokens(as_list(rules.get("agents")), "--agent")}
    forget = {name.strip().lower() for name in as_list(rules.get("forget"))}
    if unknown := forget.difference(get_args(Forgettable)):
        raise UsageError(f"--forget takes deny or sites, and not {min(unknown)!r}")
    unchecked = known_choice("unchecked", rules.get("unchecked"))
    max_age = rules.get("max_age")
    if max_age is not None and not 0 <= max_age < math.inf:
        raise UsageError("--max-age takes a number of days")
    stores = () if sites is None or sites is False else (open_store(sites),)
    deny_list = DenyList((redact(name), read_text(name)) for name in deny) if deny else None
    return Judge(
        policy=msgspec.structs.replace(policy, agents=tuple(sorted(agents))),
        stores=stores,
        deny=deny_list,
        forget=tuple(kind for kind in get_args(Forgettable) if kind in forget),
        unmatched=unchecked or "fail",
        unchecked=unchecked,
        max_age=None if max_age is None else float(max_age),
        fetch_command=fetch_command(["DATASET"], rules),
    )


def known_choice(name: str, choice: Choice | None) -> Choice | None:
    if choice not in (None, *get_args(Choice)):
        raise UsageError(f"{name} must be one of {', '.join(get_args(Choice))}")
    return choice


def fetch_command(dataset: Sequence[str], options: Mapping[str, Any]) -> str:
    """Spell the command that asks a dataset's sites for what the store lacks."""
    words = [
        "warcfilter",
        "sites",
        "fetch",
        *map(redact, dataset),
        "-o",
        redact(os.fspath(options.get("sites") or "STORE")),
    ]
    for column in as_list(options.get("url_column")):
        words += ["--url-column", column]
    if options.get("max_age") is not None and options["max_age"] < 1:
        words += ["--older-than", f"{options['max_age']:g}"]
    return shlex.join(words)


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
    """Refuse agents that an index never looked up, unless the judge has the site files that it was made with.

    Only those files can tell what they said to such an agent.
    """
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
    """Give the policy that all these settings share, and refuse them if they have several."""
    policies = {settings.policy.as_today for settings in several}
    if len(policies) > 1:
        raise UsageError("these indexes were written under different policies; choose one with --policy")
    return policies.pop()


def open_store(location: Location) -> SiteStore:
    """Open a finished store. One that is given by its URL is copied to the cache."""
    url = normalise(location)
    if scheme(url):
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
    path = normalise(location)
    if scheme(path):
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
    text = read_text(name)
    name = redact(name)
    try:
        table = tomllib.loads(text)
        keys = {key.lower(): value for key, value in table.items()}
        if len(keys) < len(table):
            raise UsageError(f"{name}: a key is given twice, in different letter case")
        file = msgspec.convert(keys, _PolicyFile)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"{name} is not valid TOML: {error}") from None
    except msgspec.ValidationError as error:
        raise UsageError(f"{name}: {error}; the keys are extends (a name), agents, drop and ignore (lists)") from None
    preset = PRESETS.get(file.extends.strip().lower())
    if preset is None:
        raise UsageError(f"{name}: extends = {file.extends!r} is not one of {', '.join(PRESETS)}")
    drop = _signals(file.drop, name)
    ignore = _signals(file.ignore, name)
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
    """Refuse keywords that a `TypedDict` lacks, so that a misspelt `deny=` is not passed over in silence."""
    if unknown := set(options) - known.__optional_keys__:  # type: ignore[attr-defined]
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
