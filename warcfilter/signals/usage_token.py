"""A use named in robots.txt in place of a crawler (draft-kelley-aipref-training-preference-signal)."""

from collections.abc import Iterator

from warcfilter.model import Certainty, Statement
from warcfilter.signals.convention import ROBOTS_TXT, Convention, SiteContext, disallowing_rule, refusal, robots_files

SIGNAL = "usage-token"
# GENAI and `disallow-ai` were only floated in a position paper, but leave no doubt about what they mean.
_TOKENS: dict[str, Certainty] = {"__usage_ai-training": "stated", "genai": "malformed"}


def read_site(site: SiteContext) -> Iterator[Statement]:
    for file, robots in robots_files(site, ROBOTS_TXT):
        for token, basis in _TOKENS.items():
            groups = robots.groups_of.get(token)  # A token never falls back to `*`.
            if groups and (rule := disallowing_rule(robots, groups, site)):
                yield refusal(SIGNAL, "training", (), file, ROBOTS_TXT, rule, basis)
        if groups_with_rule := robots.kinds.get("disallow-ai"):
            for rule in robots.matching("disallow-ai", list(groups_with_rule), site.path)[:1]:
                yield refusal(SIGNAL, "training", (), file, ROBOTS_TXT, rule, "malformed")


CONVENTION = Convention(
    title="Usage tokens in robots.txt",
    signals=(SIGNAL,),
    site_paths=(ROBOTS_TXT,),
    read_site=read_site,
)
