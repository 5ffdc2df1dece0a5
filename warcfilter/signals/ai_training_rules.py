"""`DisallowAITraining` and `AllowAITraining` in robots.txt (draft-canel-robots-ai-control-00).

As a directive in a header or meta tag, the first is read with the other robots directives.
"""

from collections.abc import Iterator

from warcfilter.model import Certainty, Statement
from warcfilter.signals.convention import ROBOTS_TXT, Convention, SiteContext, all_audiences, refusal, robots_files
from warcfilter.signals.parsers.robots import AI_TRAINING, NO_GROUP, longest

SIGNAL = "disallow-ai-training"


def read_site(site: SiteContext) -> Iterator[Statement]:
    """Read the training rules, which match as `Allow` and `Disallow` do, but are ranked apart from those."""
    for file, robots in robots_files(site, ROBOTS_TXT):
        if AI_TRAINING not in robots.kinds:
            continue
        ungrouped = robots.groups_of[NO_GROUP]
        for groups, agents in [*all_audiences(robots, site).items(), (ungrouped, ())]:
            rules = longest(robots.matching(AI_TRAINING, groups, site.path))
            if rules and all(rule.value != "allow" for rule in rules):
                rule = min(rules, key=lambda rule: rule.value)
                is_exact = rule.value == "disallow" and groups != ungrouped
                basis: Certainty = "stated" if is_exact else "malformed"
                yield refusal(SIGNAL, "training", agents, file, ROBOTS_TXT, rule, basis)


CONVENTION = Convention(
    title="DisallowAITraining in robots.txt", signals=(SIGNAL,), site_paths=(ROBOTS_TXT,), read_site=read_site
)
