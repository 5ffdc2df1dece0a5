"""Makes a judge of the policy, the agents, the deny list and the site store that a user names."""

import os
from pathlib import Path

import msgspec

from warcfilter.api.options import Location, Rules
from warcfilter.api.policy_file import agent_tokens, load_policy
from warcfilter.deny import DenyList
from warcfilter.errors import UsageError, redact
from warcfilter.index.reader import Index
from warcfilter.judging import Judge
from warcfilter.policy import PRESETS, Policy
from warcfilter.signals import SITE_PATHS
from warcfilter.sites.store import SiteStore
from warcfilter.storage.locations import normalise, scheme
from warcfilter.storage.text import read_text


def make_judge(rules: Rules, usual_policy: Policy = PRESETS["default"]) -> Judge:
    named, added, deny = rules.get("policy"), rules.get("agents") or (), rules.get("deny")
    policy = usual_policy if named is None else load_policy(os.fspath(named))
    agents = agent_tokens([*policy.agents, *([added] if isinstance(added, str) else added)], "--agent")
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
    return Path(path).absolute()
