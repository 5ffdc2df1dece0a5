"""What warcfilter must decide, said with sets. It knows no files, caches or processes, and nothing of the product.

Evidence adds up, so all that is known of a row is one set of refusals, and each question has one right answer.
"""

from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

REFUSALS = ("CCBot", "GPTBot", "OurBot", "misspelt name", "notice", "reservation")
MALFORMED = ("misspelt name", "notice")
REAL = (*REFUSALS, "allows", 404, 410)
TDMREP = "/.well-known/tdmrep.json"


class Policy(NamedTuple):
    preset: str
    has_agent: bool = False
    """Whether OurBot, which is in no catalogue, was added."""

    def serves(self, other):
        return (self.preset == "default" or other.preset == "literal") and self.has_agent >= other.has_agent


class SiteFile(NamedTuple):
    origin: str
    path: str
    day: int
    answer: str | int
    """A refusal, `allows`, a status, or the origin that it redirects to. That one never redirects itself."""
    wording: int = 0


class Page(NamedTuple):
    """A capture, a text copy of the capture `original`, or a dataset row. Its day is None if it has no real date."""

    id: str
    url: str
    day: int | None
    noai: bool = False
    permits: bool = False
    status: int = 200
    image: str | None = None
    original: str | None = None


class Refusal(NamedTuple):
    kind: str
    url: str
    what: str = ""
    is_stated: bool = True

    def drops(self, policy):
        if self.what == "unread" or (self.what == "OurBot" and not policy.has_agent):
            return False
        return policy.preset == "default" or (self.is_stated and self.what != "GPTBot")

    @property
    def path(self):
        return TDMREP if self.what == "reservation" else "/robots.txt"


@dataclass(frozen=True)
class Entry:
    """A row of an index."""

    page: Page
    refusals: frozenset
    unmatched: bool = False
    is_dropped_as_unmatched: bool = False
    is_heard: bool = False
    """Whether the sites of all its URLs have answered."""

    def outcome(self, policy):
        if self.is_dropped(policy):
            return "dropped"
        return "cleared" if self.is_heard and not self.unmatched else "unchecked"

    def dropping(self, policy):
        return {refusal for refusal in self.refusals if refusal.drops(policy)}

    def is_dropped(self, policy):
        return bool(self.dropping(policy)) or self.is_dropped_as_unmatched


@dataclass(frozen=True)
class Rules:
    """The stores and denied hosts that a command is given, and the kinds of refusal that it takes back."""

    policy: Policy
    stores: tuple = ()
    denied: frozenset = frozenset()
    forget: frozenset = frozenset()
    oldest: float = -inf
    """Answers of this day and before count as none."""


def origin_of(url):
    return "/".join(url.split("/")[:3])


def site_of(url):
    return url.split("/")[2].removeprefix("www.")


def in_force(store, origin, path, day):
    """The captures that count around a day, the deciding one first. With `day` None, all do."""
    own = sorted((file for file in store if file[:2] == (origin, path) and file.answer != 503), key=lambda f: -f.day)
    limit = inf if day is None else day

    def answers(file):
        return in_force(store, file.answer, path, day) if "://" in str(file.answer) else [file]

    # What a redirect leads to is only as new as the older of the two.
    before = [(file.day, min(file.day, end.day), end) for file in own if file.day < limit for end in answers(file)]
    later = [end for _, _, end in before if end.day > limit]
    before = sorted((each for each in before if each[2].day < limit), key=lambda each: -each[1])
    last_real = max((as_of for _, as_of, end in before if end.answer in REAL and day is not None), default=None)
    if last_real is not None:
        return [end for asked, _, end in before if asked >= last_real]
    for file in reversed([file for file in own if file.day > limit]):
        if any(end.answer in REAL and end.day < file.day for end in later):
            break
        later += answers(file)
    return [end for _, _, end in before] + sorted(later, key=lambda end: max(end.day, limit))


def counting(store, origin, path, day):
    """Those in force and the newest, each distinct file once."""
    files = in_force(store, origin, path, day) + in_force(store, origin, path, None if day is None else inf)
    return list({(file.answer, file.wording): None for file in files})


def speaking(store, url, path, day):
    """Each answer that speaks for a URL, and whether it is the site's own and in force."""
    own = counting(store, origin_of(url), path, day)
    found = [(answer, number == 0) for number, (answer, _) in enumerate(own)]
    if not any(answer in REAL for answer, _ in own):
        twins = {file.origin for file in store if site_of(file.origin) == site_of(url)} - {origin_of(url)}
        found += [(answer, False) for twin in twins for answer, _ in counting(store, twin, path, day)]
    return found


def looked_up(page, rules, more_urls=()):
    """All that the stores and the deny list say of a row's URLs. Each store speaks by itself."""
    found = set()
    for url in filter(None, (page.url, page.image, *more_urls)):
        if site_of(url) in rules.denied:
            found.add(Refusal("deny", url))
        for store in rules.stores:
            was_wanted = any(file.path == TDMREP and site_of(file.origin) == site_of(url) for file in store)
            if was_wanted and not any(answer in REAL for answer, _ in speaking(store, url, TDMREP, page.day)):
                found.add(Refusal("sites", url, "unread"))
            for path in ("/robots.txt", TDMREP):
                for answer, is_in_force in speaking(store, url, path, page.day):
                    is_unheard = answer == "OurBot" and not rules.policy.has_agent
                    is_outranked = answer == "reservation" and page.permits and url == page.url
                    if answer in REFUSALS and not (is_unheard or is_outranked):
                        found.add(Refusal("sites", url, answer, is_in_force and answer not in MALFORMED))
    return frozenset(found)


def has_answered(store, origin, oldest):
    """A redirect is an answer if it leads to one, and is only as new as the older of the two."""
    files = [file for file in store if file[:2] == (origin, "/robots.txt") and file.day > oldest]
    return any(file.answer in REAL or has_answered(store, file.answer, oldest) for file in files)


def is_heard(url, rules):
    """Whether any store has the robots.txt of a URL's site. A twin's counts only if the site never gave its own."""
    for store in rules.stores:
        origins = {origin_of(url)}
        if not has_answered(store, origin_of(url), -inf):
            origins = {file.origin for file in store if site_of(file.origin) == site_of(url)}
        if any(has_answered(store, origin, rules.oldest) for origin in origins):
            return True
    return False


def judge_capture(page, rules, says_noai):
    refusals = looked_up(page, rules) | ({Refusal("noai", page.url)} if says_noai else set())
    return Entry(page, refusals, is_heard=is_heard(page.url, rules))


def judge_again(entry, rules):
    """A row of an index under further rules. What is forgotten of any URL is looked up again."""
    forgotten = {refusal for refusal in entry.refusals if refusal.kind in rules.forget}
    found = looked_up(entry.page, rules, [refusal.url for refusal in forgotten])
    was_heard = entry.is_heard and "sites" not in rules.forget
    is_heard_now = all(is_heard(url, rules) for url in (entry.page.url, entry.page.image) if url)
    return replace(entry, refusals=(entry.refusals - forgotten) | found, is_heard=was_heard or is_heard_now)


def change(entry, stored_policy, rules):
    """Why a row's verdict under these rules is not the stored one, or None if it is."""
    now = judge_again(entry, rules)
    is_dropped = now.is_dropped(rules.policy)
    if is_dropped == entry.is_dropped(stored_policy):
        return None
    if is_dropped == entry.is_dropped(rules.policy):
        return "policy"
    if any(refusal.kind == "deny" for refusal in (now if is_dropped else entry).refusals):
        return "deny list"
    if is_dropped:
        return "opted out"

    def has_answer(refusal):
        answers = (
            each for store in rules.stores for each in speaking(store, refusal.url, refusal.path, entry.page.day)
        )
        return any(answer in REAL for answer, _ in answers)

    return "opted back in" if all(map(has_answer, entry.dropping(rules.policy))) else "taken back"


def judge_row(row, indexes, rules, unmatched):
    """In each index, a row matches by its id or else by its URL. What was said of its image is added."""
    refusals, is_checked, permits = set(), not indexes, False
    unheard = {url for url in (row.url, row.image) if url and not is_heard(url, rules)}
    has_id = row.id.startswith("<urn:uuid:")
    days = {entry.page.day for entries in indexes for entry in entries if has_id and entry.page.id == row.id} - {None}
    if row.day is None and len(days) == 1:
        row = row._replace(day=days.pop())
    for entries in indexes:
        entries = [judge_again(entry, rules) for entry in entries]
        by_id = [entry for entry in entries if has_id and entry.page.id == row.id]
        by_url = [] if by_id else [entry for entry in entries if entry.page.url == row.url]
        for entry in by_id:
            refusals |= entry.refusals
            is_checked |= not entry.unmatched
            permits |= entry.page.permits
        is_same_capture = row.day is not None and {entry.page.day for entry in by_url} == {row.day}
        for entry in by_url:
            refusals |= {refusal for refusal in entry.refusals if refusal.url != entry.page.image}
            is_checked |= not entry.unmatched and entry.page.status == 200
            permits |= entry.page.permits and is_same_capture
        if any(entry.is_heard for entry in by_id + by_url):
            unheard.discard(row.url)
        for entry in entries:
            if entry.is_heard and entry.page.url == row.image:
                unheard.discard(row.image)
            if row.image and row.image in (entry.page.url, entry.page.image):
                refusals |= {refusal for refusal in entry.refusals if refusal.url == row.image}
    row = row._replace(permits=permits)
    refusals |= looked_up(row, rules)
    return Entry(row, frozenset(refusals), not is_checked, not is_checked and unmatched == "drop", not unheard)
