"""The two formats of ai.txt.

Spawning's has the syntax of robots.txt, in which `*.png` means a file extension. That of draft-car-ai-txt-wellknown
has fields such as `Training: deny`, for the site and in a block for each agent.
"""

import re
from collections.abc import Iterator

from warcfilter.agents import agent_token
from warcfilter.model import Statement
from warcfilter.signals.convention import Convention, SiteContext, all_audiences, refusal, robots_files
from warcfilter.signals.parsers.robots import ACCESS, disallowing
from warcfilter.signals.parsers.rule_sets import Rule, matches, normalise_pattern
from warcfilter.signals.parsers.site_file import Field

SIGNAL = "ai-txt"
PATHS = ("/ai.txt", "/.well-known/ai.txt")
_DENIALS = ("deny", "disallow", "disallowed", "no", "false")
_EXTENSION = re.compile(r"\*(\.[\w.]+)")


def _covers(rule: Rule, path: str) -> bool:
    if extension := _EXTENSION.fullmatch(rule.pattern):  # Being longer, it outranks a closing `/`.
        return path.partition("?")[0].lower().endswith(extension[1].lower())
    return matches(rule.pattern, path)


def read_site(site: SiteContext) -> Iterator[Statement]:
    for path in PATHS:
        for file, robots in robots_files(site, path):
            for groups, agents in all_audiences(robots, site).items():
                covering = [rule for rule in robots.all_rules(ACCESS, groups) if _covers(rule, site.path)]
                if rule := disallowing(covering):
                    yield refusal(SIGNAL, "training", agents, file, "/ai.txt", rule)
        for file in site.files.get(path, ()):
            for agent, field in _denials(file.content.fields, site.path):
                evidence = file.evidence("ai.txt", field.line, field.number)
                agents = (agent,) if agent else ()
                # The draft leaves open how its paths match, so `literal` does not follow it.
                yield Statement(SIGNAL, "training", agents, "inferred", from_site=True, evidence=evidence)


def _denials(fields: list[Field], path: str) -> Iterator[tuple[str, Field]]:
    """Yield each agent to whom training on a path is denied, with the field that says so. "" is everyone."""
    rules = [field for field in fields if field.key in ("training-allow", "training-deny") and field.value]
    rules = [rule for rule in rules if matches(normalise_pattern(rule.value), path)]
    # The longest path decides, and among equals a denial.
    closest = max(rules, key=lambda rule: (len(rule.value), rule.key == "training-deny"), default=None)
    if closest and closest.key == "training-deny":
        yield "", closest
    agent = ""
    has_site_policy = False
    for field in fields:
        if field.key == "agent":
            agent = agent_token(field.value).strip("*")
        elif field.key in ("training", "ai-training"):
            addressee = agent if field.is_indented else ""
            if not addressee:
                has_site_policy = True
            if field.value.lower() in _DENIALS or (field.value.lower() == "conditional" and not closest):
                yield addressee, field
    required = {field.key: field for field in fields if field.key in ("site-name", "site-url")}
    if len(required) == 2 and not (has_site_policy or closest):  # In a valid file, the default is to deny.
        yield "", required["site-name"]._replace(line="no Training field, whose default is deny")


CONVENTION = Convention(
    title="ai.txt", signals=(SIGNAL,), site_paths=PATHS, site_syntax=("robots", "ai", "blank"), read_site=read_site
)
