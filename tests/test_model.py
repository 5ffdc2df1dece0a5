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
from tests.model import POLICIES, Page, Rules, SiteFile

FIRST_SEED = int(os.environ.get("WARCFILTER_MODEL_SEED", 0))
SECONDS = float(os.environ.get("WARCFILTER_MODEL_SECONDS", 0))
QUICK_SEEDS, STEPS_PER_SEED = 10, 40
HOSTS = ["a.example", "b.example", "c.example"]
URLS = [f"https://{host}/page{number}" for host in HOSTS for number in (1, 2)]
IMAGES = [f"https://{host}/picture" for host in HOSTS]
PLACEHOLDERS = ["9999-12-31T00:00:00Z", "1970-01-01T00:00:00Z"]
# These refuse every page and image, but not the site files themselves.
TEXTS = {
    ("/robots.txt", "refuses"): "User-agent: CCBot\nDisallow: /p\n",
    ("/robots.txt", "refuses GPTBot"): "User-agent: GPTBot\nDisallow: /p\n",
    ("/robots.txt", "allows"): "User-agent: *\nAllow: /\n",
    ("/.well-known/tdmrep.json", "refuses"): '[{"location": "/p", "tdm-reservation": 1}]',
    ("/.well-known/tdmrep.json", "allows"): '[{"location": "/p", "tdm-reservation": 0}]',
}
# These mean the same as the plain texts, but the store has worked out what they say of every path.
OTHER_TEXTS = {
    "refuses": ["User-agent: CCBot\nDisallow: /\nAllow: /.well-known/\n"],
    "refuses GPTBot": ["User-agent: Google Extended\nDisallow: /\nAllow: /.well-known/\n"],
}
NOTICE = "# We reserve text and data mining.\n"
ANSWERS = [*TEXTS, *TEXTS, ("/robots.txt", "refuses"), *(("/robots.txt", status) for status in (403, 404, 503))]
LATER_ANSWERS = ["allows", "allows", "allows", "allows", "refuses", 404, 410, 403, 503]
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
    policy: str
    entries: dict = field(default_factory=dict)
    is_list: bool = False


@dataclass
class Output(Index):
    """The folder of `filter` or `scan`, which is run again and again under the same options."""

    command: str = "filter"
    options: dict = field(default_factory=dict)
    rules: Rules = field(default_factory=Rules)
    seen: set = field(default_factory=set)
    seen_beside: set = field(default_factory=set)
    kept: dict = field(default_factory=dict)
    is_stale: bool = False


def check(entry, policy, dropped, unmatched="keep"):
    must, may = (True, True) if entry.unmatched and unmatched == "drop" else entry.bounds(policy)
    assert dropped or not must, f"kept, though refused: {entry}"
    assert may or not dropped, f"dropped, though nothing refuses it: {entry}"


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
        self.hosts = HOSTS[: self.random.randint(2, 3)]
        # A notice also refuses the captures of its site's files, which the model does not judge. So no input has any.
        self.host_with_notice = None if seed % 3 else HOSTS[1]
        self.warc, self.robotstxt = root / "segment/warc", root / "segment/robotstxt"
        self.pages, self.bundled, self.present = {}, {}, []  # The first two also remember the removed inputs.
        self.beside, self.stores, self.outputs, self.indexes = {}, {}, [], []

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

    def new_url(self, urls):
        return self.random.choice([url for url in urls if url.split("/")[2] in self.hosts])

    def new_site_files(self, least, most):
        answers = self.random.choices(ANSWERS, k=self.random.randint(least, most))
        files = [SiteFile(self.random.choice(self.hosts), path, self.days.pop(), answer) for path, answer in answers]
        return files + self.later_copies(self.outputs[-1:]) if self.chance(0.3) else files

    def later_copies(self, indexes):
        """Chance alone seldom lifts a refusal, so this fetches again the files that refuse in these indexes."""
        said = [each for index in indexes for entry in index.entries.values() for each in entry.possible]
        files = []
        for file in self.some(sorted({each.file for each in said if each.file}), 1, 4):
            day = min([each for each in self.days if each > file.day][: self.random.randint(1, 20)], default=None)
            if day is not None:
                self.days.remove(day)
                files.append(file._replace(day=day, answer=self.random.choice(LATER_ANSWERS)))
        return files

    def date(self, day, undated=()):
        if day is None:
            return self.random.choice([*PLACEHOLDERS, *undated])
        return (FETCHED + timedelta(days=day)).strftime("%Y-%m-%dT%H:%M:%SZ")

    def record(self, item):
        date = self.date(item.day)
        if isinstance(item, SiteFile):
            status = item.answer if isinstance(item.answer, int) else 200
            others = OTHER_TEXTS.get(item.answer, ()) if item.path == "/robots.txt" else ()
            if (item.host, item.answer) == (self.host_with_notice, "refuses GPTBot"):
                others = [NOTICE]
            texts = [TEXTS.get((item.path, item.answer), ""), *others]
            block = http(texts[item.day % len(texts)], (), status, "text/plain")
            return record("response", f"https://{item.host}{item.path}", block, id=self.new_id(), Date=date)
        if item.original:
            return record("resource", f"urn:text:{item.url}", b"Some text.", id=item.id, Date=date, type="text/plain")
        headers = ["X-Robots-Tag: noai"] if item.noai else []
        return record("response", item.url, http(html(), headers), id=item.id, Date=date)

    def write(self, path, items):
        self.say("   ", path, *items)
        return write(path, [self.record(item) for item in self.random.sample(items, len(items))])

    def new_rules(self, indexes=()):
        """Choose a store, deny lists and what to take back, both as keywords and for the model."""
        options, rules = {}, Rules()
        if self.chance(0.6):
            later = self.later_copies(indexes) if self.chance(0.6) else []
            options["sites"] = self.build_store(later) if later else self.random.choice(list(self.stores))
            rules.files = self.stores[options["sites"]]
        for host in self.some(self.hosts, 1, 2) if self.chance(0.2) else []:
            path = self.root / f"deny-{host}.txt"
            path.write_text(f"{host}\n")
            options.setdefault("deny", []).append(path)
            rules.denied.add(host)
        if indexes and self.chance(0.2):
            rules.forget = options["forget"] = self.some(["deny", "sites"], 1, 2)
        return options, rules

    def usable_indexes(self):
        return self.indexes + [out for out in self.outputs if not out.is_stale]

    def site_files(self, names):
        return {file for name in names for file in self.bundled[name]}

    def judge_inputs(self, names, named, histories, denied, earlier):
        """The model's entry for each record of these inputs. A text copy follows its page, surely if both are named."""
        pages = {page.id: (name, page) for name in self.pages for page in self.pages[name]}
        entries = {}
        for name, page in (pair for pair in pages.values() if pair[0] in names):
            entries[page.id] = model.judge_capture(page, histories, denied, earlier.get(page.id))
            if page.original and pages[page.original][0] in names:
                home, original = pages[page.original]
                entries[page.id].possible |= entries[original.id].possible
                if name in named and home in named:
                    entries[page.id].sure |= {each for each in entries[original.id].sure if each.kind == "noai"}
        return entries

    @step(4)
    def add_input(self):
        pages = []
        for _ in range(self.random.randint(1, 3)):
            day = None if self.chance(0.1) else self.days.pop()
            pages.append(Page(self.new_id(), self.new_url(URLS + IMAGES), day, self.chance(0.2)))
        # A page that may get a text copy has a URL of its own, so that there is no doubt whose copy that is.
        if self.chance(0.4):
            url = f"{self.new_url(URLS)}/rendered{next(self.numbers)}"
            pages.append(Page(self.new_id(), url, self.days.pop(), self.chance(0.6)))
        rendered = [page for each in self.pages.values() for page in each if "rendered" in page.url]
        for page in self.some([page for page in rendered if not page.original], 0, 1):
            pages.append(Page(self.new_id(), page.url, page.day, original=page.id))
        name = self.path("input{}.warc.gz").name
        files = self.new_site_files(1, 2) if self.chance(0.5) else []
        self.pages[name], self.bundled[name] = pages, [file for file in files if file.host != self.host_with_notice]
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
        files = self.new_site_files(1, 2)
        self.beside[self.write(self.robotstxt / self.path("robots{}.warc.gz").name, files)] = files

    @step(1)
    def remove_site_files(self):
        for path in self.some(self.beside, 1, 1):
            self.say("   ", path)
            del self.beside[path]
            path.unlink()

    @step(2)
    def build_store(self, files=None):
        files, store = files or self.new_site_files(1, 4), self.path("store{}")
        others = self.some(self.stores, 1, 1) if self.chance(0.3) else []
        self.call("build_sites", [self.write(self.path("fetched{}.warc.gz"), files), *others], store, jobs=1)
        self.stores[store] = set(files).union(*(self.stores[other] for other in others))
        return store

    def new_output(self):
        options, rules = self.new_rules()
        if "sites" not in options and self.chance(0.15):
            options["sites"] = False
        policy, command = self.random.choice(POLICIES), self.random.choice(["filter", "filter", "scan"])
        return Output(self.path("out{}"), policy, command=command, options=options | {"policy": policy}, rules=rules)

    def histories(self, out, named):
        """The site files of a run. A folder remembers those among its inputs, and may remember removed ones too."""
        if out.options.get("sites") is False:
            return [set()]
        beside = set().union(*self.beside.values())
        out.seen |= self.site_files(named)
        out.seen_beside |= beside
        return [out.rules.files | out.seen | each for each in (beside, out.seen_beside)]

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

    @step(6)
    def rerun(self, out=None):
        out = out or self.random.choice(self.outputs[-2:])
        named = self.present if self.chance(0.6) else self.some(self.present, 1, 3)
        inputs, options = [self.warc / name for name in named], dict(out.options, jobs=1)
        if self.chance(0.3):  # A listing still names the finished inputs that are gone.
            listed = [*named, *(name for name in out.kept if name not in self.present)]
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

        kept = self.kept_records(out)
        assert set(kept) == {*out.kept, *named}, "an output is missing"
        entries = self.judge_inputs(kept, named, self.histories(out, named), out.rules.denied, out.entries)
        written = {name for name in kept if kept[name] != out.kept.get(name)}
        stale, maybe_stale = set(), set()
        for name, page in ((each, page) for each in kept for page in self.pages[each]):
            must, may = entries[page.id].bounds(out.policy)
            if name in written:
                check(entries[page.id], out.policy, page.id not in kept[name])
                out.entries[page.id] = entries[page.id]
                if page.id in kept[name]:
                    entries[page.id].keep(out.policy)
            elif page.id in kept[name] and may:
                maybe_stale.add(name)
                stale.update([name] if must else [])
        assert all(out.kept[name] - kept[name] for name in written & set(out.kept)), "redone with nothing to drop"
        assert done == len(written), "an input was redone, though none of its verdicts changed"
        assert stale.isdisjoint(named), "a named input still keeps a page that is now refused"
        assert stale <= reported <= maybe_stale - set(named), "the run reports the wrong inputs"
        _, unfinished = named_by_failure(self.call, "verify", out.path, jobs=1, sites=out.options.get("sites"))
        assert stale <= unfinished <= maybe_stale, "verify reports the wrong inputs"
        out.kept, out.is_stale = kept, bool(maybe_stale)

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
        entries = self.judge_inputs(named, named, self.histories(out, named), out.rules.denied, {})
        found = self.call("captures", [self.warc / name for name in named], **out.options)
        dropped = {capture.record_id: verdict.dropped for capture, verdict in found}
        for id, entry in entries.items():
            check(entry, out.policy, dropped[id])

    @step(2)
    def export(self):
        for index in self.some([index for index in self.usable_indexes() if not index.is_list], 1, 1):
            path = self.path("list{}.parquet")
            self.call("export", index.path, path)
            listed = set(pq.read_table(path)["record_id"].to_pylist())
            for id, entry in index.entries.items():
                check(entry, index.policy, id in listed)
            entries = {id: replace(entry, is_exact=False) for id, entry in index.entries.items() if id in listed}
            self.indexes.append(Index(path, index.policy, entries, is_list=True))

    @step(4)
    def query(self):
        for index in self.some([index for index in self.usable_indexes() if not index.is_list], 1, 1):
            options, rules = self.new_rules([index])
            policy = options["policy"] = index.policy if self.chance(0.7) else self.random.choice(POLICIES)
            now = {row["record_id"]: row for row in self.call("query", index.path, **options).read_all().to_pylist()}
            changed = self.call("query", index.path, changed=True, **options).read_all().to_pylist()
            changes = {row["record_id"]: row["change"] for row in changed}
            if options.keys() != {"policy"} and policy == index.policy:
                self.call("export", index.path, takedown := self.path("takedown{}.parquet"), changed=True, **options)
                listed = warcfilter.query(takedown).read_all()["record_id"].to_pylist()
                assert set(listed) == {id for id in changes if now[id]["dropped"]}
            for id, stored in index.entries.items():
                entry, dropped = model.judge_again(stored, rules), now[id]["dropped"]
                if stored.page.original or (entry.unmatched and not entry.bounds(policy)[0]):
                    continue
                check(entry, policy, dropped)
                if changes.get(id) == "opted back in":
                    is_lifted = any(model.may_lift(each, stored, rules.files) for each in stored.possible)
                    assert is_lifted and not dropped, f"nobody opted back in: {stored}"
                elif policy == index.policy and not rules.forget:
                    assert dropped or not stored.bounds(policy)[0], f"it opted back in, but that is not said: {stored}"

    def new_rows(self):
        """Rows made from captures, with their id and date or without, and rows of pages that nobody captured."""
        pages = [page for each in self.pages.values() for page in each if page.url in URLS]
        strangers = [Page(self.new_id(), self.new_url(URLS) + "/uncaptured", None) for _ in range(2)]
        result = []
        for number, page in enumerate(self.some(pages, 3, 6) + self.some(strangers, 0 if pages else 1, 2)):
            id = page.id if self.chance(0.6) else f"train/00000.jsonl.gz/{number}"
            day = self.random.choice(
                [page.day, page.day, page.day, None, page.day if id == page.id else self.spare_day]
            )
            result.append(Page(id, page.url, day, image=self.new_url(IMAGES) if self.chance(0.25) else None))
        self.say("   ", *result)
        return result

    def new_sources(self):
        """Choose indexes and further rules for a dataset. Indexes of two policies need one to be named."""
        indexes = self.some(self.usable_indexes(), 0 if self.chance(0.3) else 1, 3)
        options, rules = self.new_rules(indexes)
        if not (indexes or options):
            return self.new_sources()
        unmatched = self.random.choice(["keep", "keep", "drop", "fail"])
        options |= {"index": [index.path for index in indexes], "unmatched": unmatched}
        policies = {index.policy for index in indexes}
        if len(policies) > 1:
            with pytest.raises(warcfilter.UsageError):
                self.call("load_judge", **options)
            with pytest.raises(warcfilter.UsageError):
                self.call("apply", jsonl(self.path("rows{}.jsonl"), {"url": URLS[0]}), self.path("no{}"), **options)
        if len(policies) != 1 or self.chance(0.2):
            is_limited = any(index.is_list and index.policy == "literal" for index in indexes)
            options["policy"] = "literal" if is_limited else self.random.choice(POLICIES)
        policy = options.get("policy") or indexes[0].policy
        sources = [list(index.entries.values()) for index in indexes]
        dataset = self.new_rows()
        return options, policy, dataset, [model.judge_row(row, sources, rules) for row in dataset]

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
        options, policy, dataset, entries = self.new_sources()
        ending = self.random.choice(list(FORMATS))
        FORMATS[ending][0](self.table_of(dataset), data := self.path("rows{}" + ending))
        out, summary, kept = self.apply_to(data, options)
        unchecked = [entry for entry in entries if entry.unmatched and options["unmatched"] == "fail"]
        if kept is None:
            assert not all(entry.bounds(policy)[0] for entry in unchecked), "it failed, but would keep no unmatched row"
            return
        assert not any(entry.page.id in kept for entry in unchecked), "an unmatched row passed as checked"
        for entry in entries:
            check(entry, policy, entry.page.id not in kept, options["unmatched"])
            if entry.page.id in kept:
                entry.keep(policy)
        if options.pop("forget", None):
            assert summary.counts.returned == len(kept - self.apply_to(data, options)[2])
        stored = pq.read_table(list(out.with_suffix(".warcfilter").glob("index/*.index"))).sort_by("capture_number")
        assert stored["dropped"].to_pylist() == [entry.page.id not in kept for entry in entries]
        assert stored["unmatched"].to_pylist() == [entry.unmatched for entry in entries]
        self.indexes.append(Index(out, policy, {entry.page.id: entry for entry in entries}))

    @step(3)
    def judge_documents(self):
        options, policy, dataset, entries = self.new_sources()
        judge = self.call("load_judge", **options)
        for page, entry in zip(dataset, entries, strict=True):
            is_unchecked = entry.unmatched and options["unmatched"] == "fail"
            try:
                dropped = judge.document(page.id, [page.url, page.image], self.date(page.day, [None])).dropped
            except warcfilter.WarcfilterError as error:
                assert is_unchecked and not entry.bounds(policy)[0], f"{error}: {entry}"
            else:
                assert dropped or not is_unchecked, f"an unmatched row passed as checked: {entry}"
                check(entry, policy, dropped, options["unmatched"])
        if options["unmatched"] != "fail":
            for entry, dropped in zip(entries, judge.documents(self.table_of(dataset))["dropped"], strict=True):
                check(entry, policy, dropped.as_py(), options["unmatched"])


def play(root, seed, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "cache"))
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
