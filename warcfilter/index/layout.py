"""Which files of an output folder make up its index and hold its receipts, even in the middle of a compaction.

A compaction stages its files, and then writes a plan. From that moment the plan is the truth: the old parts
go before the new ones move in, so that no reader of the folder, ours or not, can count a row twice.
"""

import gzip
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

import msgspec
from xxhash import xxh3_128_hexdigest

from warcfilter import upgrades
from warcfilter.errors import UsageError, WarcfilterError, describe
from warcfilter.index.parts import Part
from warcfilter.index.receipts import Footer, Receipt, ReceiptName
from warcfilter.storage.folder import Folder
from warcfilter.storage.locations import Location
from warcfilter.storage.opening import open_folder

EVIDENCE = ".warcfilter"
"""`apply` keeps its index in a folder with this ending, beside its output."""
FOUND_SITE_FILES = ".sites"
"""The subfolder that keeps the site files which were found among the inputs' pages."""
RECEIPTS = "receipts.jsonl.gz"
"""The file with the receipts of the inputs whose parts were compacted."""


class Plan(msgspec.Struct):
    """The names of the parts that a compaction removes, and of those that it adds."""

    remove: list[str]
    add: list[str]


class _Swap(NamedTuple):
    """How far a compaction has got."""

    plan: Plan
    staged: set[str]
    """Its files that have not yet moved in."""


class KeptReceipt(msgspec.Struct):
    """One line of `RECEIPTS`: a receipt, with the name of the part that held it."""

    part: str
    receipt: msgspec.Raw


class ReceiptLocation(NamedTuple):
    """Where to find one input's receipt."""

    name: ReceiptName
    file: Part | None
    """The file that holds it, until it is compacted."""
    encoded: bytes = b""
    """The receipt itself, unless it is in the footer of a part."""

    def read(self) -> Receipt:
        if self.file and not self.encoded:
            return self.file.footer(Receipt)
        return Receipt.decode(self.encoded)

    @property
    def has_rows(self) -> bool:
        """Whether the index has the input's rows. An early release of `apply` wrote receipts without rows."""
        return not (self.file and self.encoded)


class Layout:
    """What one listing of a folder showed."""

    index = "index"
    staging = "compacting"
    plan = "compacting/plan.json"

    def __init__(self, folder: Folder, release: Folder | None = None) -> None:
        """`folder` holds the index. `release` holds the files that `apply` wrote, and nothing of ours."""
        self.folder = folder
        self.release = release
        self.is_applied = release is not None
        self.data = release or folder
        """The folder of the filtered files."""
        self.files = "" if release else "warc/"
        """What comes before the names of the filtered files."""
        self.suffix = ".index" if release else ".parquet"
        """Dataset loaders that search a folder of releases must not take our parts for data."""

    @classmethod
    def of_release(cls, release: Folder) -> Self:
        """Give the layout of a folder that `apply` writes. For a link, the evidence may lie beside either end."""
        inside = upgrades.evidence_inside(release)
        if inside:
            return cls(open_folder(inside), release)
        if re.fullmatch(r"\w+://[^/]*|/", release.location):
            raise UsageError(f"there is no room for the evidence beside {release}; name a folder inside it")
        beside_link = open_folder(release.location + EVIDENCE)
        beside_target = open_folder(release.identity + EVIDENCE)
        if not release.is_local or beside_link.exists(""):
            return cls(beside_link, release)
        return cls(beside_target, release)

    @classmethod
    def at(cls, location: Location) -> Self:
        """Find the index that a user means by OUT, OUT/index, a folder that `apply` wrote, or its evidence."""
        if os.path.isfile(location):
            raise UsageError(f"{os.fspath(location)} is a file, and this needs an output folder")
        folder = open_folder(location)
        layout = cls(folder)
        parent, _, name = folder.location.rpartition("/")
        if name.endswith(EVIDENCE):
            release = upgrades.release_around(folder.location) or folder.location.removesuffix(EVIDENCE)
            return cls.of_release(open_folder(release))
        if any(part.is_sorted or ReceiptName.parse(part.filename) for part in layout.parts):
            return layout
        with suppress(UsageError):
            applied = cls.of_release(folder)
            if any(applied.receipts()) or applied.parts or applied.folder.names("manifests"):
                return applied
        if name == "index" and not layout.parts:
            return cls(open_folder(parent))
        return layout

    def listed_again(self) -> Self:
        return type(self)(self.folder, self.release)

    @cached_property
    def _swap(self) -> _Swap:
        """The compaction that is under way. Without one, the plan is empty."""
        if not self.folder.exists(self.plan):
            return _Swap(Plan([], []), set())
        plan = msgspec.json.decode(self.folder.read(self.plan), type=Plan)
        return _Swap(plan, set(self.folder.names(self.staging)))

    @cached_property
    def parts(self) -> list[Part]:
        names = {name for name in self.folder.names(self.index) if name.endswith(self.suffix) and name[0] not in "._"}
        plan, staged = self._swap
        current = sorted(names.difference(plan.remove).union(plan.add))
        return [Part(self.folder, f"{self.staging if name in staged else self.index}/{name}") for name in current]

    @cached_property
    def _receipts_file(self) -> str | None:
        if RECEIPTS in self._swap.staged:
            return f"{self.staging}/{RECEIPTS}"
        return RECEIPTS if self.folder.exists(RECEIPTS) else None

    def receipts(self) -> Iterator[ReceiptLocation]:
        for part in self.parts:
            if name := ReceiptName.parse(part.filename):
                yield ReceiptLocation(name, part)
        if self.is_applied:
            for filename in upgrades.bare_receipts(self.folder):
                if name := ReceiptName.parse(filename):
                    yield ReceiptLocation(name, Part(self.folder, filename), self.folder.read(filename))
        yield from self._compacted_receipts()

    def _compacted_receipts(self) -> Iterator[ReceiptLocation]:
        if self._receipts_file:
            try:
                with self.folder.open(self._receipts_file) as file, gzip.open(file) as lines:
                    for kept in map(msgspec.json.Decoder(KeptReceipt).decode, lines):
                        if name := ReceiptName.parse(kept.part):
                            yield ReceiptLocation(name, None, bytes(kept.receipt))
            except Exception as error:
                raise WarcfilterError(f"cannot read {self.folder}/{self._receipts_file}: {describe(error)}") from None

    def missing_files(self) -> str | None:
        """Say what is wrong if the sorted parts and the file of their receipts do not belong together."""
        sorted_parts = [part for part in self.parts if part.is_sorted]
        if not sorted_parts:
            if any(islice(self._compacted_receipts(), 1)):
                return "has receipts of compacted parts, but not the parts"
            return None
        if self._receipts_file is None:
            return f"lacks the receipts of its compacted index; copy {RECEIPTS} along with the index"
        seal = sorted_parts[-1].footer(Footer).seal
        if not seal or seal.parts not in (None, len(sorted_parts)):
            return "has lost or gained some of its compacted parts"
        if seal.receipts not in (None, xxh3_128_hexdigest(self.folder.read(self._receipts_file))):
            return f"has the {RECEIPTS} of another index"
        return None

    def mixture(self) -> str | None:
        """Say what is wrong if the parts are not those of one set of rules, each input's once."""
        names = {part: ReceiptName.parse(part.filename) for part in self.parts if not part.is_sorted}
        if not names:
            return None
        foreign = [part.name for part, name in names.items() if name is None]
        if foreign:
            return f"holds {foreign[0]}, which is no input's part"
        all_names = [name for name in names.values() if name]
        all_names += [location.name for location in self._compacted_receipts()]
        if len({name.fingerprint for name in all_names}) > 1:
            return "holds results of several sets of rules; finish the run with --overwrite"
        parts_per_input = Counter((name.label, name.key) for name in all_names)
        for (label, _), count in parts_per_input.items():
            if count > 1:
                return f"holds two parts for {label}; run the interrupted command again"
        return None

    def carry_out_plan(self) -> None:
        """Finish a compaction that got as far as its plan. Any step may have been done already."""
        plan, staged = self.listed_again()._swap
        self.folder.remove(f"{self.index}/{name}" for name in plan.remove)
        for name in [*plan.add, RECEIPTS]:
            if name in staged:
                target = RECEIPTS if name == RECEIPTS else f"{self.index}/{name}"
                self.folder.move(f"{self.staging}/{name}", target)
        self.folder.remove([self.plan])
        self.folder.remove_tree(self.staging)
