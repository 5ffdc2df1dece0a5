"""What warcfilter must decide, said with sets. It knows no files, caches or processes, and nothing of the product.

Evidence adds up, so a verdict is a set of refusals. Where an index cannot tell what one merged store would say, the
model gives bounds: the refusals that are `sure` to count, and those that are `possible`.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

POLICIES = ("default", "literal")
REFUSING = {"default": ("refuses", "refuses GPTBot"), "literal": ("refuses",)}
REAL = ("refuses", "refuses GPTBot", "allows", 404, 410)


class SiteFile(NamedTuple):
    host: str
    path: str
    day: int
    answer: str | int


class Page(NamedTuple):
    """A capture, a text copy of the capture `original`, or a dataset row. Its day is None if it has no real date."""

    id: str
    url: str
    day: int | None
    noai: bool = False
    image: str | None = None
    original: str | None = None


class Refusal(NamedTuple):
    policy: str
    kind: str
    url: str
    day: int | None
    file: SiteFile | None = None


@dataclass
class Entry:
    """A row of an index, with the site files that were known when it was written."""

    page: Page
    files: set
    sure: set
    possible: set
    is_exact: bool = False
    unmatched: bool = False

    def bounds(self, policy):
        """Whether it must be dropped, and whether it may be."""
        return bool(under(policy, self.sure)), bool(under(policy, self.possible))

    def keep(self, policy):
        """A row that was written as kept refuses nothing later."""
        self.possible = self.possible - under(policy, self.possible)


@dataclass
class Rules:
    """The site files and denied hosts that a command is given, and the kinds of refusal that it takes back."""

    files: set = field(default_factory=set)
    denied: set = field(default_factory=set)
    forget: tuple = ()


def under(policy, refusals):
    return {refusal for refusal in refusals if refusal.policy == policy}


def copies(file, files):
    return {each for each in files if (each.host, each.path) == (file.host, file.path)}


def speaks(file, files, day, policy):
    """Whether this capture of a site file counts for a page of that day. Only `literal` takes a 403 for an answer."""
    usable = REAL if policy == "default" else (*REAL, 403)
    days = sorted(each.day for each in copies(file, files | {file}) if each.answer in usable)
    if day is None:
        return policy == "default" or file.day == days[-1]
    in_force = max((each for each in days if each < day), default=days[0])
    return file.day == in_force or (policy == "default" and file.day == days[-1])


def refusals(page, files, denied=()):
    """All that refuses a page, given one store and one deny list."""
    found = set()
    for policy in POLICIES:
        if page.noai:
            found.add(Refusal(policy, "noai", page.url, page.day))
        for url in filter(None, (page.url, page.image)):
            host = url.split("/")[2]
            if host in denied:
                found.add(Refusal(policy, "deny", url, page.day))
            for file in files:
                if file.host == host and file.answer in REFUSING[policy] and speaks(file, files, page.day, policy):
                    found.add(Refusal(policy, "sites", url, page.day, file))
    return found


def newer_copies(refusal, files):
    return {file for file in copies(refusal.file, files) if file.answer in REAL and file.day > refusal.file.day}


def may_lift(refusal, entry, files):
    """Only a newer real copy of the same file lifts a refusal, and never one that the row took from another page."""
    if refusal.kind != "sites" or refusal.url not in (entry.page.url, entry.page.image):
        return False
    if refusal.day != entry.page.day or not newer_copies(refusal, files):
        return False
    real = {file for file in files if file.answer in REAL}
    return not speaks(refusal.file, entry.files | real, refusal.day, refusal.policy)


def must_lift(refusal, entry, files):
    """Behind a 403, an index cannot tell whether a capture was in force or only the newest."""
    if not (entry.is_exact and may_lift(refusal, entry, files)):
        return False
    if any(file.answer == 403 for file in copies(refusal.file, entry.files)):
        return False
    return not speaks(refusal.file, entry.files | newer_copies(refusal, files), refusal.day, refusal.policy)


def judge_capture(page, histories, denied, earlier=None):
    """A capture in a run that may go by any of these histories. Redoing it keeps the refusals that nobody lifted."""
    said = [refusals(page, files, denied) for files in histories]
    entry = Entry(page, set.union(*histories), set.intersection(*said), set.union(*said))
    if earlier:
        standing = {each for each in earlier.sure if not may_lift(each, earlier, entry.files)}
        entry.sure |= {each for each in standing if not under(each.policy, entry.sure)}
        entry.possible |= earlier.possible
    entry.is_exact = all(files == entry.files for files in histories) and entry.possible == said[0]
    return entry


def judge_again(entry, rules):
    """A row of an index, with a further store and deny list."""
    files = rules.files if "sites" in rules.forget else rules.files | entry.files
    alone = refusals(entry.page, rules.files, rules.denied)
    stored = {each for each in entry.sure if each.kind not in rules.forget}
    sure = {each for each in stored if not may_lift(each, entry, rules.files)}
    sure |= alone & refusals(entry.page, files, rules.denied)
    sure |= {each for each in alone if entry.is_exact and under(each.policy, stored - sure)}
    possible = {each for each in entry.possible if each.kind not in rules.forget}
    possible = {each for each in possible if not must_lift(each, entry, rules.files)}
    return Entry(entry.page, files, sure, possible | alone, unmatched=entry.unmatched)


def same_capture(row, entry):
    """An id that is only a position matches nothing."""
    return row.id == entry.page.id and row.id.startswith("<urn:uuid:")


def matches(row, entries):
    """A row matches by its id, or else by its URL, and by its image. Each entry comes with the URLs that it is for."""
    by_id = [(entry, (row.url, entry.page.image)) for entry in entries if same_capture(row, entry)]
    by_url = [(entry, (row.url,)) for entry in entries if entry.page.url == row.url]
    by_image = [(entry, (row.image,)) for entry in entries if row.image in (entry.page.url, entry.page.image)]
    return (by_id or by_url) + (by_image if row.image else [])


def judge_row(row, indexes, rules):
    """A dataset row is sure of what the merged indexes say, and may take what any single one says."""
    merged = [entry for entries in indexes for entry in entries]
    for entry in merged:
        if row.day is None and same_capture(row, entry):  # A row without a date takes that of its capture.
            row = row._replace(day=entry.page.day)
    result = Entry(row, set(rules.files), set(), refusals(row, rules.files, rules.denied))
    for entry, urls in matches(row, merged):
        result.files |= entry.files
        result.sure |= {each for each in judge_again(entry, rules).sure if each.url in urls}
    result.sure |= result.possible & refusals(row, result.files, rules.denied)
    for entry, urls in (match for entries in indexes for match in matches(row, entries)):
        is_same = (entry.page.url, entry.page.day) == (row.url, row.day)
        again = judge_again(replace(entry, is_exact=entry.is_exact and is_same), rules)
        result.possible |= {each for each in again.possible if each.url in urls or row.url in urls}
    result.unmatched = bool(indexes) and all(entry.unmatched for entry in merged if entry.page.url == row.url)
    return result
