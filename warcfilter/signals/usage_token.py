"""A use named in robots.txt in place of a crawler (draft-kelley-aipref-training-preference-signal)."""

from collections.abc import Iterator

from warcfilter.model import Basis, Statement
from warcfilter.parsers.robots import ACCESS, disallowing
from warcfilter.signals.convention import Convention, Visit
from warcfilter.signals.site_rules import ROBOTS_TXT, refusal, robots_files

SIGNAL = "usage-token"
# GENAI and `disallow-ai` were only floated in a position paper, but leave no doubt about what they mean.
_TOKENS: dict[str, Basis] = {"__usage_ai-training": "stated", "genai": "malformed"}


def read_site(visit: Visit) -> Iterator[Statement]:
    for file, robots in robots_files(visit, ROBOTS_TXT):
        for token, basis in _TOKENS.items():
            groups = robots.groups_of.get(token)  # A token never falls back to `*`.
            if groups and (rule := disallowing(robots.matching(ACCESS, groups, visit.path))):
                yield refusal(SIGNAL, "training", (), file, ROBOTS_TXT, rule, basis)
        if groups_with_rule := robots.kinds.get("disallow-ai"):
            for rule in robots.matching("disallow-ai", list(groups_with_rule), visit.path)[:1]:
                yield refusal(SIGNAL, "training", (), file, ROBOTS_TXT, rule, "malformed")


CONVENTION = Convention(
    title="Usage tokens in robots.txt", signals=(SIGNAL,), site_path=ROBOTS_TXT, read_site=read_site
)
