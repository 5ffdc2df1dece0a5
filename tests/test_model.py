"""Drives warcfilter through seeded random sequences of what users do, and checks each result against the model.

WARCFILTER_MODEL_SECONDS=600 goes on through further seeds for that long, and WARCFILTER_MODEL_SEED picks the first.
To add a step, write a method of `World` and mark it with `@step`.
"""

import copy
import csv
import itertools
import json
import os
import random
import re
import shutil
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from warcio.archiveiterator import ArchiveIterator

import warcfilter
from tests import model
from tests.builders import FETCHED, html, http, jsonl, record, rows, tree, write
from tests.model import Page, Policy, Rules, SiteFile

FIRST_SEED = int(os.environ.get("WARCFILTER_MODEL_SEED", 0))
SECONDS = float(os.environ.get("WARCFILTER_MODEL_SECONDS", 0))
QUICK_SEEDS, STEPS_PER_SEED = 10, 40
HOSTS = ["a.example", "b.example", "c.example"]
ORIGINS = ["https://{}", "https://{}", "http://{}", "https://www.{}"]
ROBOTS, TDMREP = "/robots.txt", "/.well-known/tdmrep.json"
PLACEHOLDERS = ["9999-12-31T00:00:00Z", "1970-01-01T00:00:00Z"]
# These refuse every page and image, but not the site files themselves. A store's table answers for the second of each.
WORDINGS = ["User-agent: {}\nDisallow: /p\n", "User-agent: {}\nDisallow: /\nAllow: /.well-known/\n"]
TEXTS = {
    **{(ROBOTS, agent): [text.format(agent) for text in WORDINGS] for agent in ("CCBot", "GPTBot", "OurBot")},
    (ROBOTS, "misspelt name"): [text.format("Google Extended") for text in WORDINGS],
    (ROBOTS, "notice"): ["# We reserve text and data mining.\n"],
    (ROBOTS, "allows"): ["User-agent: *\nAllow: /\n"],
    (TDMREP, "reservation"): ['[{"location": "/p", "tdm-reservation": 1}]'],
    (TDMREP, "allows"): ['[{"location": "/p", "tdm-reservation": 0}]'],
}
ANSWERS = [*TEXTS, (ROBOTS, "CCBot"), *[(ROBOTS, "allows"), (ROBOTS, "redirect")] * 3]
ANSWERS += [(ROBOTS, 403), (ROBOTS, 404), (ROBOTS, 503), (TDMREP, "redirect")]
FORMATS = {
    ".jsonl": (
        lambda table, path: jsonl(path, *table.to_pylist()),
        lambda path: [json.loads(line)["id"] for line in path.read_text().splitlines()],
    ),
    ".csv": (pyarrow.csv.write_csv, lambda path: [row["id"] for row in csv.DictReader(path.read_text().splitlines())]),
    ".parquet": (pq.write_table, lambda path: pq.read_table(path)["id"].to_pylist()),
}
"""How to write a dataset, and to read its ids."""
STEPS = []


def step(weight):
    def register(method):
        STEPS.extend([method] * weight)
        return method

    return register


@dataclass
class Index:
    """A folder or an exported list, with the model's entry for each record id."""

    path: Path
    policy: Policy
    entries: dict = field(default_factory=dict)
    is_list: bool = False
    site_inputs: set = field(default_factory=set)
    """The files from which its stores were built."""
    knows_agent: bool = False


@dataclass
class Output(Index):
    """The folder of `filter` or `scan`, which is run again and again."""

    command: str = "filter"
    options: dict = field(default_factory=dict)
    rules: Rules | None = None
    finished: dict = field(default_factory=dict)
    """The `site_inputs` of each finished input."""
    found_files: set = field(default_factory=set)
    copied_urls: set = field(default_factory=set)
    copied_pages: set = field(default_factory=set)
    unread: dict = field(default_factory=dict)
    """For each finished input, the unread terms on the captures of its site files."""
    is_stale: bool = False

    @property
    def uses_own_sites(self):
        return self.options.get("sites") is not False and "sites" not in self.rules.forget


def named_by_failure(function, *arguments, **options):
    """Call a command, and give its summary and the base names of the inputs that it reports."""
    try:
        return function(*arguments, **options), set()
    except warcfilter.FilesFailedError as error:
        text = f"{error.summary.failures} {error.summary.unfinished}"
        names = set(re.findall(r"input\d+\.warc\.gz|rows\d+\.(?:jsonl|csv|parquet)", text))
        assert names, f"the failure names no input: {error}"
        return error.summary, names


class World:
    def __init__(self, root, seed):
        self.root, self.random, self.log = root, random.Random(seed), []
        self.numbers = itertools.count()
        self.days = self.random.sample(range(-135, 225), 360)  # Each is used once, and all lie in 2026.
        self.spare_day = self.days.pop()
        self.hosts = HOSTS[: self.random.randint(1, 3)]
        self.origins = [form.format(host) for host in self.hosts for form in ORIGINS[: 1 if seed % 4 == 0 else None]]
        # A notice also refuses the captures of its site's files, which the model does not judge. So no input has any.
        self.host_with_notice = None if seed % 3 else self.hosts[-1]
        self.warc, self.robotstxt = root / "segment/warc", root / "segment/robotstxt"
        self.pages, self.bundled, self.present = {}, {}, []  # The first two also remember the removed inputs.
        self.beside, self.stores, self.store_inputs, self.outputs, self.indexes = {}, {}, {}, [], []

    def say(self, *words):
        self.log.append(" ".join(map(str, words)).replace(f"{self.root}/", ""))

    def call(self, name, *arguments, **options):
        self.say("   ", name, *arguments, options)
        return getattr(warcfilter, name)(*arguments, **options)

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, least, most):
        return self.random.sample(list(items), min(len(items), self.random.randint(least, most)))

    def path(self, pattern):
        return self.root / pattern.format(next(self.numbers))

    def new_id(self):
        return f"<urn:uuid:{uuid.UUID(int=self.random.getrandbits(128))}>"

    def new_url(self, *paths):
        return self.random.choice(self.origins) + self.random.choice(paths)

    def new_site_file(self):
        origin, (path, answer) = self.random.choice(self.origins), self.random.choice(ANSWERS)
        if answer == "redirect" and "www." not in origin:
            host = model.site_of(origin) if self.chance(0.8) else self.random.choice(self.hosts)
            return SiteFile(origin, path, self.days.pop(), f"https://www.{host}")
        if answer == "redirect" or (answer == "notice" and model.site_of(origin) != self.host_with_notice):
            answer = "allows"
        return SiteFile(
            origin, path, self.days.pop(), answer, self.random.randrange(len(TEXTS.get((path, answer), "-")))
        )

    def new_site_files(self, least, most):
        files = [self.new_site_file() for _ in range(self.random.randint(least, most))]
        if self.host_with_notice:  # Nor may a redirect bring the notice to another site.
            files = [
                f for f in files if self.host_with_notice not in str(f.answer) or self.host_with_notice in f.origin
            ]
        return files

    def date(self, day, undated=()):
        if day is None:
            return self.random.choice([*PLACEHOLDERS, *undated])
        return (FETCHED + timedelta(days=day)).strftime("%Y-%m-%dT%H:%M:%SZ")

    def record(self, item):
        date = self.date(item.day)
        if isinstance(item, SiteFile):
            is_redirect = "://" in str(item.answer)
            status = item.answer if isinstance(item.answer, int) else 301 if is_redirect else 200
            text = TEXTS.get((item.path, item.answer), [""])[item.wording]
            block = http(text, [f"Location: {item.answer}{item.path}"] if is_redirect else [], status, "text/plain")
            return record("response", item.origin + item.path, block, id=self.new_id(), Date=date)
        if item.original:
            return record("resource", f"urn:text:{item.url}", b"Some text.", id=item.id, Date=date, type="text/plain")
        headers = ["X-Robots-Tag: noai"] * item.noai + ["tdm-reservation: 0"] * item.permits
        return record("response", item.url, http(html(), headers, item.status), id=item.id, Date=date)

    def write(self, path, items):
        self.say("   ", path, *items)
        return write(path, [self.record(item) for item in self.random.sample(items, len(items))])

    def new_policy(self):
        return Policy(self.random.choice(["default", "literal"]), self.chance(0.2))

    def new_rules(self, policy, may_forget):
        """Choose a store, deny lists and what to take back, both as keywords and for the model."""
        options = {"policy": policy.preset, "agents": ["OurBot"] * policy.has_agent}
        if self.chance(0.6):
            options["sites"] = self.random.choice(list(self.stores)[-4:])
        denied = self.some(self.hosts, 1, 2) if self.chance(0.2) else []
        for host in sorted(denied):
            (path := self.root / f"deny-{host}.txt").write_text(f"{host}\n")
            options.setdefault("deny", []).append(path)
        if may_forget and self.chance(0.3):
            options["forget"] = sorted(self.some(["deny", "sites"], 1, 2))
        stores = (self.stores[options["sites"]],) if "sites" in options else ()
        return options, Rules(policy, stores, frozenset(denied), frozenset(options.get("forget", ())))

    def inputs_of_store(self, options):
        return self.store_inputs.get(options.get("sites"), set())

    def lacks_agent(self, indexes, options):
        """Whether an index never looked OurBot up, and the store lacks some of the files that it used."""
        if not options["agents"] or "sites" in options.get("forget", ()):
            return False
        return any(not index.knows_agent and index.site_inputs - self.inputs_of_store(options) for index in indexes)

    def usable_indexes(self):
        return self.indexes + [out for out in self.outputs if not out.is_stale]

    def gather(self, out, named, count):
        """A folder remembers the site files and the copied pages among its inputs, if it looks into them at all."""
        if out.uses_own_sites or count > 1:
            out.found_files |= {file for name in named for file in self.bundled[name]}
            out.copied_urls |= {page.url for name in named for page in self.pages[name] if page.original}
        out.copied_pages |= {page.id for name in named for page in self.pages[name] if page.url in out.copied_urls}

    def rules_of(self, out):
        own_stores = (set().union(*self.beside.values()), out.found_files) if out.uses_own_sites else ()
        return replace(out.rules, stores=out.rules.stores + own_stores)

    def unread_in_site_files(self, out, name):
        """A tdmrep.json that never came marks every capture of its site, even that of its robots.txt."""
        captures = (Page("", file.origin + file.path, file.day) for file in self.bundled[name])
        refusals = (refusal for page in captures for refusal in model.looked_up(page, self.rules_of(out)))
        return {refusal for refusal in refusals if refusal.what == "unread"}

    def judge_input(self, out, name):
        """The model's entry for each record of an input. A text copy follows its page, if that has been seen."""
        rules = self.rules_of(out)
        seen = out.copied_pages | {page.id for page in self.pages[name]}
        refusing = {page.id for pages in self.pages.values() for page in pages if page.noai and page.id in seen}
        return {
            page.id: model.judge_capture(page, rules, (page.original or page.id) in refusing)
            for page in self.pages[name]
        }

    @step(4)
    def add_input(self):
        pages = []
        for _ in range(self.random.randint(1, 3)):
            url, day = self.new_url("/page1", "/page2", "/picture"), None if self.chance(0.1) else self.days.pop()
            permits, status = "page" in url and self.chance(0.25), 503 if self.chance(0.15) else 200
            pages.append(Page(self.new_id(), url, day, self.chance(0.2), permits, status))
        # A page that may get a text copy has a URL of its own, so that there is no doubt whose copy that is.
        if self.chance(0.4):
            url = self.new_url(f"/page/rendered{next(self.numbers)}")
            pages.append(Page(self.new_id(), url, self.days.pop(), self.chance(0.6)))
        rendered = [page for each in self.pages.values() for page in each if "rendered" in page.url]
        for page in self.some([page for page in rendered if not page.original], 0, 1):
            pages.append(Page(self.new_id(), page.url, page.day, original=page.id))
        name = self.path("input{}.warc.gz").name
        files = self.new_site_files(1, 3) if self.chance(0.5) else []
        self.pages[name] = pages
        self.bundled[name] = [file for file in files if model.site_of(file.origin) != self.host_with_notice]
        self.present.append(name)
        self.write(self.warc / name, pages + self.bundled[name])

    @step(1)
    def remove_input(self):
        if len(self.present) > 1:
            name = self.present.pop(self.random.randrange(len(self.present)))
            self.say("   ", name)
            (self.warc / name).unlink()

    @step(2)
    def add_site_files(self):
        if files := self.new_site_files(1, 3):
            self.beside[self.write(self.robotstxt / self.path("robots{}.warc.gz").name, files)] = files

    @step(1)
    def remove_site_files(self):
        for path in self.some(self.beside, 1, 1):
            self.say("   ", path)
            del self.beside[path]
            path.unlink()

    @step(2)
    def build_store(self):
        files, store = (
            [self.new_site_file()._replace(answer=404, wording=0), *self.new_site_files(1, 6)],
            self.path("store{}"),
        )
        others = self.some(self.stores, 1, 1) if self.chance(0.5) else []
        fetched = self.write(self.path("fetched{}.warc.gz"), files)
        self.call("build_sites", [fetched, *others], store, jobs=1)
        self.stores[store] = set(files).union(*(self.stores[other] for other in others))
        self.store_inputs[store] = {fetched}.union(*(self.store_inputs[other] for other in others))

    def choose_rules(self, out):
        out.policy = self.new_policy()
        out.options, out.rules = self.new_rules(out.policy, may_forget=self.chance(0.5))
        if "sites" not in out.options and self.chance(0.15):
            out.options["sites"] = False
        out.knows_agent = out.policy.has_agent
        return out

    def new_output(self):
        return self.choose_rules(
            Output(self.path("out{}"), None, command=self.random.choice(["filter", "filter", "scan"]))
        )

    def kept_records(self, out):
        """The ids that each finished input keeps, on which the index and the filtered file must agree."""
        kept = {}
        for row in rows(out.path):
            kept.setdefault(row["warc_filename"], set()).update([] if row["dropped"] else [row["record_id"]])
        for name in kept if out.command == "filter" else []:
            with (out.path / "warc" / name).open("rb") as file:
                assert {each.rec_headers["WARC-Record-ID"] for each in ArchiveIterator(file)} == kept[name]
        return kept

    @step(2)
    def run(self):
        self.outputs.append(self.new_output())
        self.rerun(self.outputs[-1])

    @step(2)
    def overwrite(self):
        for out in self.some([out for out in self.outputs if set(out.finished) <= set(self.present)], 1, 1):
            before = out.options
            self.rerun(self.choose_rules(out), has_other_rules=out.options != before)

    @step(6)
    def rerun(self, out=None, has_other_rules=False):
        out = out or self.random.choice(self.outputs[-2:])
        named = self.present if has_other_rules or self.chance(0.6) else self.some(self.present, 1, 3)
        inputs, listed = [self.warc / name for name in named], named
        options = dict(out.options, jobs=1, overwrite=has_other_rules)
        if self.chance(0.3):  # A listing still names the finished inputs that are gone.
            listed = [*named, *(name for name in out.finished if name not in self.present)]
            inputs, options = [], options | {"paths": self.path("listing{}.txt"), "base": self.warc}
            options["paths"].write_text("\n".join(listed))
            self.say("   ", options["paths"], *listed)
        elif named is self.present:
            inputs = self.warc
        shards = [{"shard": (n, 2)} for n in self.some([0, 1], 2, 2)] if len(named) > 1 and self.chance(0.3) else [{}]
        done, reported = 0, set()
        for shard in shards:
            summary, names = named_by_failure(self.call, out.command, inputs, out.path, **options, **shard)
            done, reported = done + summary.done, reported | names

        self.gather(out, named, len(listed))
        written, stale = self.follow_run(out, named, has_other_rules)
        kept = self.kept_records(out)
        assert set(kept) == set(out.finished), "an output is missing"
        for name, page in ((each, page) for each in kept for page in self.pages[each]):
            assert (page.id not in kept[name]) == out.entries[page.id].is_dropped(out.policy), out.entries[page.id]
        assert done == len(written), f"the run should have done {written}"
        assert reported == stale, "the run reports the wrong inputs"
        _, unfinished = named_by_failure(self.call, "verify", out.path, jobs=1, sites=out.options.get("sites"))
        assert unfinished == stale, "verify reports the wrong inputs"
        out.is_stale = bool(stale)

    def follow_run(self, out, named, has_other_rules):
        """Give the inputs that a run must write, and those that it must report because it cannot."""
        written, stale = set(), set()
        for name in {*out.finished, *named}:
            entries = self.judge_input(out, name)
            unread = self.unread_in_site_files(out, name)
            is_new = has_other_rules or name not in out.finished or not unread <= out.unread[name]
            if not is_new and all(entry.refusals <= out.entries[id].refusals for id, entry in entries.items()):
                continue
            if name not in named:
                stale.add(name)
                continue
            for id, entry in entries.items():
                earlier = out.entries[id].refusals if id in out.entries and out.uses_own_sites else ()
                standing = {refusal for refusal in earlier if refusal.kind != "deny"}
                out.entries[id] = replace(entry, refusals=entry.refusals | standing)
            out.unread[name] = unread | (out.unread.get(name, set()) if out.uses_own_sites else set())
            has_own_sites = out.uses_own_sites and (self.beside or out.found_files)
            earlier_inputs = out.finished.get(name, set()) if out.uses_own_sites else set()
            own_inputs = {"its own"} if has_own_sites else set()
            out.finished[name] = self.inputs_of_store(out.options) | own_inputs | earlier_inputs
            written.add(name)
        out.site_inputs = set().union(*out.finished.values())
        return written, stale

    @step(1)
    def copy_folder(self):
        out = copy.deepcopy(self.random.choice(self.outputs))
        self.say("   ", out.path)
        out.path = shutil.copytree(out.path, self.path("copy{}"))
        self.say("   ", out.path)
        self.outputs.append(out)

    @step(1)
    def compact(self):
        for index in self.some([index for index in self.usable_indexes() if not index.is_list], 1, 1):
            self.call("compact", index.path)

    @step(2)
    def spoil_cache(self):
        how = self.random.choice(["delete", "empty", "cut", "zero"])
        self.say("   ", how)
        for name, data in tree(self.root / "cache").items():
            half = data[: len(data) // 2]
            (self.root / "cache" / name).unlink()
            if how != "delete":
                spoilt = {"empty": b"", "cut": half, "zero": half.ljust(len(data), b"\0")}
                (self.root / "cache" / name).write_bytes(spoilt[how])

    @step(1)
    def run_twice_around_a_spoilt_cache(self):
        first, second = self.new_output(), self.path("out{}")
        self.call("filter", self.warc, first.path, jobs=1, **first.options)
        self.spoil_cache()
        self.call("filter", self.warc, second, jobs=1, **first.options)
        assert tree(first.path / "warc") == tree(second / "warc")
        assert tree(first.path / "index") == tree(second / "index")

    @step(1)
    def captures(self):
        out, named = self.new_output(), self.some(self.present, 1, 3)
        self.gather(out, named, len(named))
        found = self.call("captures", [self.warc / name for name in named], **out.options)
        outcomes = {capture.record_id: verdict.outcome for capture, verdict in found}
        for name in named:
            for id, entry in self.judge_input(out, name).items():
                assert outcomes[id] == entry.outcome(out.policy), entry

    @step(2)
    def export(self):
        for index in self.some([index for index in self.usable_indexes() if not index.is_list], 1, 1):
            path = self.path("list{}.parquet")
            self.call("export", index.path, path)
            listed = set(pq.read_table(path)["record_id"].to_pylist())
            entries = {id: entry for id, entry in index.entries.items() if entry.dropping(index.policy)}
            assert listed.intersection(index.entries) == set(entries)  # The model does not judge site files.
            self.indexes.append(Index(path, index.policy, entries, True, set(index.site_inputs), index.knows_agent))

    @step(5)
    def query(self):
        for index in self.some([index for index in self.usable_indexes() if not index.is_list], 1, 1):
            options, rules = self.new_rules(index.policy if self.chance(0.7) else self.new_policy(), may_forget=True)
            if self.lacks_agent([index], options):
                with pytest.raises(warcfilter.UsageError, match="never looked up ourbot"):
                    self.call("query", index.path, **options)
                continue
            now = {row["record_id"]: row for row in self.call("query", index.path, **options).read_all().to_pylist()}
            changed = self.call("query", index.path, changed=True, **options).read_all().to_pylist()
            changes = {row["record_id"]: row["change"] for row in changed}
            for id, stored in index.entries.items():
                assert now[id]["outcome"] == model.judge_again(stored, rules).outcome(rules.policy), stored
                assert changes.get(id) == model.change(stored, index.policy, rules), stored
            self.call("export", index.path, takedown := self.path("takedown{}.parquet"), changed=True, **options)
            listed = warcfilter.query(takedown).read_all()["record_id"].to_pylist()
            assert set(listed) == {id for id in changes if now[id]["dropped"]}

    def new_rows(self):
        """Rows made from captures, with their id and date or without, and rows of pages that nobody captured."""
        pages = [page for each in self.pages.values() for page in each if page.url.endswith(("/page1", "/page2"))]
        strangers = [Page(self.new_id(), self.new_url("/page/uncaptured"), None) for _ in range(2)]
        result = []
        for number, page in enumerate(self.some(pages, 3, 6) + self.some(strangers, 0 if pages else 1, 2)):
            id = page.id if self.chance(0.6) else f"train/00000.jsonl.gz/{number}"
            day = self.random.choice([page.day] * 3 + [None, page.day if id == page.id else self.spare_day])
            result.append(Page(id, page.url, day, image=self.new_url("/picture") if self.chance(0.25) else None))
        self.say("   ", *result)
        return result

    def new_sources(self):
        """Choose indexes and further rules for a dataset, and give the model's index of it."""
        indexes = self.some(self.usable_indexes(), 0 if self.chance(0.3) else 1, 3)
        policy = indexes[0].policy if indexes and self.chance(0.7) else self.new_policy()
        options, rules = self.new_rules(policy, may_forget=bool(indexes))
        can_tell = all(index.policy.serves(policy) for index in indexes if index.is_list)
        if not (can_tell and (indexes or rules.stores or rules.denied)):
            return self.new_sources()
        options |= {"index": [index.path for index in indexes]}
        options["unmatched"] = self.random.choice(["keep", "keep", "drop", "fail"])
        if len({index.policy for index in indexes}) > 1:
            with pytest.raises(warcfilter.UsageError, match="different policies"):
                self.call("load_judge", index=options["index"])
        if self.lacks_agent(indexes, options):
            with pytest.raises(warcfilter.UsageError, match="never looked up ourbot"):
                self.call("load_judge", **options)
            return self.new_sources()
        sources, dataset = [list(index.entries.values()) for index in indexes], self.new_rows()
        entries = {row.id: model.judge_row(row, sources, rules, options["unmatched"]) for row in dataset}
        with_sites = [index for index in indexes if index.site_inputs and "sites" not in rules.forget]
        site_inputs = self.inputs_of_store(options).union(*(index.site_inputs for index in with_sites))
        knows_agent = policy.has_agent or (not rules.stores and all(index.knows_agent for index in with_sites))
        return options, dataset, Index(None, policy, entries, False, site_inputs, knows_agent)

    def table_of(self, dataset):
        lines = [
            {"id": page.id, "url": page.url, "date": self.date(page.day, [None]), "image_url": page.image}
            for page in dataset
        ]
        return pa.Table.from_pylist(lines, pa.schema(dict.fromkeys(lines[0], pa.string())))

    def apply_to(self, data, options):
        """Give the folder, the summary and the ids that were kept, which are None if the file failed."""
        out = self.path("clean{}")
        summary, failed = named_by_failure(self.call, "apply", data, out, jobs=1, **options)
        if failed:
            return out, summary, None
        return out, summary, set(FORMATS[data.suffix][1](out / data.name))

    @step(7)
    def apply(self):
        options, dataset, index = self.new_sources()
        ending = self.random.choice(list(FORMATS))
        FORMATS[ending][0](self.table_of(dataset), data := self.path("rows{}" + ending))
        index.path, summary, kept = self.apply_to(data, options)
        entries = list(index.entries.values())
        if options["unmatched"] == "fail" and any(e.unmatched and not e.is_dropped(index.policy) for e in entries):
            assert kept is None, "an unmatched row passed as checked"
            return
        assert kept == {entry.page.id for entry in entries if not entry.is_dropped(index.policy)}, entries
        if options.pop("forget", None) and not self.lacks_agent(self.indexes + self.outputs, options):
            assert summary.counts.returned == len(kept - self.apply_to(data, options)[2])
        parts = list(index.path.with_suffix(".warcfilter").glob("index/*.index"))
        stored = pq.read_table(parts).sort_by("capture_number")
        assert stored["outcome"].to_pylist() == [entry.outcome(index.policy) for entry in entries], entries
        assert stored["unmatched"].to_pylist() == [entry.unmatched for entry in entries]
        self.indexes.append(index)

    @step(3)
    def judge_documents(self):
        options, dataset, index = self.new_sources()
        judge = self.call("load_judge", **options)
        expected = [entry.outcome(index.policy) for entry in index.entries.values()]
        for row, outcome in zip(dataset, expected, strict=True):
            values = row.id, [row.url, row.image], self.date(row.day, [None])
            if index.entries[row.id].unmatched and options["unmatched"] == "fail" and outcome != "dropped":
                with pytest.raises(warcfilter.WarcfilterError, match="unmatched"):
                    judge.document(*values)
            else:
                assert judge.document(*values).outcome == outcome, index.entries[row.id]
        if options["unmatched"] != "fail":
            assert judge.documents(self.table_of(dataset))["outcome"].to_pylist() == expected

    @step(3)
    def check_a_release(self):
        """Verify some rows and clean them, with a choice for the unchecked ones and a limit to the answers' age."""
        options, rules = self.new_rules(self.new_policy(), may_forget=False)
        if not rules.stores:
            return
        options["unchecked"] = choice = self.random.choice(["keep", "drop", "fail"])
        if self.chance(0.5):
            rules = replace(rules, oldest=self.random.randrange(-135, 225) + 0.5)
            options["max_age"] = (time.time() - FETCHED.timestamp()) / 86400 - rules.oldest
        dataset = self.new_rows()
        outcomes = {row.id: model.judge_row(row, [], rules, "fail").outcome(rules.policy) for row in dataset}
        counts = Counter(outcomes.values())
        pq.write_table(self.table_of(dataset), data := self.path("rows{}.parquet"))
        try:
            check = self.call("verify", data, jobs=1, **options)
        except warcfilter.FilesFailedError as error:
            check = error.summary
        assert all(getattr(check.counts, name) == counts[name] for name in ("dropped", "cleared", "unchecked")), (
            outcomes
        )
        unless_refused = "unchecked" if counts["unchecked"] and choice != "keep" else "clean"
        assert check.status == ("refused" if counts["dropped"] else unless_refused)
        staying = ("cleared", "unchecked") if choice == "keep" else ("cleared",)
        kept = {id for id, outcome in outcomes.items() if outcome in staying}
        assert self.apply_to(data, options)[2] == (None if counts["unchecked"] and choice == "fail" else kept)


def play(root, seed, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
    for module in ("subjects", "rules.evidence"):  # Otherwise, so few rows would never be taken as columns.
        monkeypatch.setattr(f"warcfilter.{module}.FEW", 16 if seed % 5 == 0 else 0)
    world = World(root, seed)
    opening = [World.add_input, World.add_input, World.build_store, World.run]
    try:
        for number, method in enumerate(opening + world.random.choices(STEPS, k=STEPS_PER_SEED), 1):
            world.say(f"{number}.", method.__name__)
            method(world)
    except BaseException as error:
        error.add_note("\n".join([f"With WARCFILTER_MODEL_SEED={seed}, after these steps:", *world.log]))
        raise
    shutil.rmtree(root)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + QUICK_SEEDS))
def test_the_product_follows_the_model(tmp_path, monkeypatch, seed):
    play(tmp_path / "world", seed, monkeypatch)


@pytest.mark.skipif(not SECONDS, reason="WARCFILTER_MODEL_SECONDS is not set")
def test_further_seeds(tmp_path, monkeypatch):
    seed, end = FIRST_SEED + QUICK_SEEDS, time.monotonic() + SECONDS
    while time.monotonic() < end:
        play(tmp_path / str(seed), seed, monkeypatch)
        seed += 1
