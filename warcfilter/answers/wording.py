"""Puts statements and sizes into words, for the terminal and the report alike."""

from warcfilter.model import Statement

COVERAGE = {
    "found": "the site's robots.txt was captured",
    "borrowed": "only its http, https or www. twin's was captured",
    "absent": "the site has none (4xx)",
    "failing": "every capture failed, or redirected to nothing captured",
    "uncaptured": "never captured",
    "unchecked": "no site store was given",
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


def meaning(said: Statement) -> str:
    if said.stance == "points":
        return f"points to terms at {said.link}"
    if said.use not in _USES:
        return "has terms that could not be read" if said.use == "unknown" else "rules out any use"
    agents = ", ".join(said.agents[:4]) + (f" and {len(said.agents) - 4} more" if len(said.agents) > 4 else "")
    agents = "all crawlers that have no group of their own" if "*" in said.agents else agents
    return f"{said.stance} {_USES[said.use]} to {agents or 'everyone'}{_BASES[said.basis]}"


def source(said: Statement) -> str:
    """Where a statement was found."""
    if (evidence := said.evidence) is None:
        return ""
    line = f", line {evidence.line}" if evidence.line else ""
    captured = f", captured {evidence.captured:%Y-%m-%d %H:%M} UTC" if evidence.captured else ""
    return f"{evidence.url or evidence.carrier}{line}{captured}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def share(part: int, whole: int) -> str:
    return "<0.1%" if 0 < part < whole / 1000 else f"{part / (whole or 1):.1%}"
