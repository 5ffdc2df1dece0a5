"""Puts statements and sizes into words, for the terminal and the report alike.

Knows statements and policies, and no index or output format.
"""

import re
from collections.abc import Iterator, Mapping

from warcfilter.model import UNCHECKED, UNMATCHED, Statement
from warcfilter.rules.policy import PRESETS, Policy

PRESET_WORDS = {
    "literal": (
        "A page is removed if, by the letter of a published convention, its publisher refused training to everyone, "
        "or refused Common Crawl's crawler when the page was fetched."
    ),
    "default": (
        "A page is removed if its publisher plainly refused AI training to anyone, or closed it to all crawlers or to "
        "one that collects training data. That holds even if the refusal has a slip in it, or came after the page was "
        "fetched."
    ),
    "strict": (
        "A page is removed if its publisher refused AI training, or closed it to any crawler that may collect training "
        "data. So is a page that refuses search listing or cached copies, or whose terms could not be read."
    ),
}
NOT_READ = (
    "Prose other than the comments in robots.txt, such as terms of use, was not read, nor were registries of opt-outs."
)
SIGNAL_WORDS = {
    "noai": "a tag or header that refuses use by AI",
    "noml": "a tag or header that refuses machine learning",
    "noimageai": "a tag or header that refuses AI training on images",
    "ai-training": "a tag or header that refuses AI training",
    "disallow-ai-training": "a tag, header or robots.txt rule that refuses AI training",
    "noindex": "a tag or header that refuses listing in search results",
    "noimageindex": "a tag or header that refuses listing in image search",
    "noarchive": "a tag or header that refuses stored copies",
    "nocache": "a tag or header that refuses stored copies",
    "nofollow": "a tag or header that asks crawlers not to follow links",
    "nosnippet": "a tag or header that refuses excerpts",
    "tdmrep": "a reservation of text and data mining rights",
    "content-usage": "a refusal of AI training in the IETF's vocabulary",
    "content-signal": "a refusal of AI training in Cloudflare's vocabulary",
    "robots-txt": "a rule in the site's robots.txt that closes the page to a crawler",
    "legal-notice": "a legal notice in the site's robots.txt that reserves or forbids mining or AI training",
    "usage-token": "a rule in robots.txt that closes the page to AI training",
    "ai-txt": "a refusal in the site's ai.txt file",
    "trust-txt": "a refusal of training in the site's trust.txt file",
    "learners": "a refusal in the site's learners.txt file or header",
    "rsl": "a machine-readable licence that does not freely allow training",
    "iptc": "a refusal of data mining inside an image or document",
    "c2pa": "a refusal of training in a file's content credentials",
    "unreadable": "a page that could not be decoded, so that an opt-out may be hidden in it",
    "unread-terms": "terms that the page refers to, but that could not be read",
    "deny-list": "an entry in the dataset builder's own list of sites to leave out",
    "unmatched": "a document whose page could not be checked",
    "unchecked": "a page whose site has not been heard, which the dataset builder chose to leave out",
}
CAUSE_WORDS = {
    "unmatched": "nothing could check the page itself",
    "blocked": "the site blocked the request for its robots.txt",
    "no answer": "the site was asked for its robots.txt, and gave no usable answer",
    "too old": "the site was last asked longer ago than the rules allow",
    "never asked": "the site was never asked for its robots.txt",
    "no site files": "no robots.txt files were used at all",
}

COVERAGE = {
    "found": "the site's robots.txt was captured",
    "borrowed": "only its http, https or www. twin's was captured",
    "absent": "the site has none (404 or 410)",
    "blocked": "the site blocks the crawler",
    "failing": "every capture failed, was unverified or a web page, or redirected to nothing captured",
    "uncaptured": "the site's robots.txt is not among the site files that were used",
    "unchecked": "no site files were checked",
}
_USES = {
    "training": "training",
    "crawling": "crawling",
    "search": "search listing",
    "following": "following links",
    "caching": "cached copies",
    "excerpts": "excerpts",
}
_BASES = {"stated": "", "malformed": " (malformed, but plain)", "inferred": " (inferred)"}


def meaning(statement: Statement) -> str:
    """Say what a statement asks for, as the rest of a sentence that starts with its signal."""
    if statement.stance == "points":
        return f"points to terms at {statement.link}"
    if statement.stance == "withdrawn":
        return "no longer counts, since the user has taken it back"
    if statement.signal in (UNCHECKED, UNMATCHED):
        return "is dropped by the user's choice, and not by any refusal"
    if statement.use not in _USES:
        return "has terms that could not be read" if statement.use == "unknown" else "rules out any use"
    if "*" in statement.agents:
        agents = "all crawlers that have no group of their own"
    else:
        agents = ", ".join(statement.agents[:4])
        if len(statement.agents) > 4:
            agents += f" and {len(statement.agents) - 4} more"
    basis = " (in prose)" if statement.signal == "legal-notice" else _BASES[statement.basis]
    return f"{statement.stance} {_USES[statement.use]} to {agents or 'everyone'}{basis}"


def source(statement: Statement) -> str:
    """Where a statement was found."""
    evidence = statement.evidence
    if evidence is None:
        return ""
    line = f", line {evidence.line}" if evidence.line else ""
    captured = f", captured {evidence.captured:%Y-%m-%d %H:%M} UTC" if evidence.captured else ""
    doubt = ", without a valid certificate" if evidence.unverified else ""
    return f"{evidence.url or evidence.carrier}{line}{captured}{doubt}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def share(part: int, whole: int) -> str:
    if 0 < part < whole / 1000:
        return "<0.1%"
    return f"{part / (whole or 1):.1%}"


def causes_in_words(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in sorted(causes.items(), key=lambda item: -item[1]))


def policy_in_words(policy: Policy) -> Iterator[str]:
    preset = PRESETS[policy.extends]
    yield PRESET_WORDS[policy.extends]
    added = sorted(set(policy.agents) - set(preset.agents))
    if added:
        yield f"In addition, rules addressed to these crawlers count: {', '.join(added)}."
    removed = sorted(set(preset.agents) - set(policy.agents))
    if removed and not policy.is_preset:
        yield f"Unlike in that preset, robots.txt rules addressed to these crawlers do not count: {', '.join(removed)}."
    for signal in policy.drop:
        yield f"The signal {signal} ({SIGNAL_WORDS[signal]}) always removes a page."
    for signal in policy.ignore:
        yield f"The signal {signal} ({SIGNAL_WORDS[signal]}) is ignored."


def as_markdown(text: str) -> str:
    """Spell a name so that it stays text in a table's cell."""
    return re.sub(r"[^\w .-]|(?<!\w)_", lambda mark: f"&#{ord(mark[0])};", text)
