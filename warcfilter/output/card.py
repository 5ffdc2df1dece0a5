"""Carries a dataset's card and licence over to its release, without the figures that cleaning has made wrong.

It knows the card's YAML and where our section on opt-outs stands. `reports/` writes that section's words.
"""

import glob
import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from warcfilter.errors import notify
from warcfilter.output.folder import Output
from warcfilter.output.manifest import read_manifests
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source

_FRONT_MATTER = re.compile(r"(?s)\A(?P<opening>\ufeff?\s*---[ \t]*\r?\n)(?P<yaml>.*?\n)(---[ \t]*(?:\r?\n|\Z))")
# `load_dataset` fails if these are wrong, and works them out if they are missing.
_SIZES = {"splits", "download_size", "dataset_size", "size_in_bytes", "download_checksums"}
_BEGIN = b"<!-- warcfilter: begin -->"
_END = b"<!-- warcfilter: end -->"
_UNMARKED = rb"^## Opt-outs\r?\n(?:(?!^#).)*?^Written by warcfilter [^\n]*no legal advice\."
"""Cards that were written with release 0.4.0 or before have this, without markers."""
_SECTION = re.compile(rb"(?ms)(?:%b(?:(?!%b).)*?%b|%b)[ \t]*(?:\r?\n)*" % (_BEGIN, _BEGIN, _END, _UNMARKED))
_CARD = "README.md"


class Files(NamedTuple):
    """The names of a dataset's files."""

    all: Sequence[str]
    emptied: Sequence[str]

    def are_gone(self, pattern: str) -> bool:
        """Whether a card's pattern matched some files, and all of them have been left out."""
        wanted = re.compile(glob.translate(pattern.removeprefix("./"), recursive=True, include_hidden=True))
        matched = {name for name in self.all if wanted.match(name)}
        return bool(matched) and matched.issubset(self.emptied)


def with_section(card: bytes, text: str) -> bytes:
    """Put the section on opt-outs in place of the card's earlier one, or else at its end."""
    section = b"%b\n%b\n%b\n" % (_BEGIN, text.strip().encode(errors="replace"), _END)
    old = _SECTION.search(card)
    before = card[: old.start()] if old else card
    after = _SECTION.sub(b"", card[old.end() :]) if old else b""
    if after:
        section += b"\n"
    if before and not re.search(rb"\n\r?\n\Z", before):
        section = (b"\n" if before.endswith(b"\n") else b"\n\n") + section
    if b"\r\n" in card:
        section = section.replace(b"\n", b"\r\n")
    return before + section + after


def take_out_section(output: Output, notes: list[str]) -> None:
    """Take the section on opt-outs out of the card of a release that is about to change, and so make it wrong."""
    release = output.layout.data
    card = release.read(_CARD) if release.exists(_CARD) else b""
    if _SECTION.search(card):
        release.write(_CARD, _without_section(card, _CARD, output, notes), output.owner)


def _without_section(card: bytes, name: str, output: Output, notes: list[str]) -> bytes:
    rest, count = _SECTION.subn(b"", card)
    path = output.layout.data.path(name)
    command = f"warcfilter report {output.layout.data} -o {path}"
    note = f"The card's section on opt-outs was outdated, and is taken out. `{command}` writes it anew."
    if count and note not in notes:
        notes.append(note)
    if b"Written by warcfilter" in rest:
        notes.append(f"{name} has an edited section on opt-outs from an earlier release. Take its figures out by hand.")
    return rest


def carry_over(
    output: Output, descriptions: Sequence[Source], has_new_columns: bool, files: Files, notes: list[str]
) -> dict[str, str]:
    """Copy the card and the like into the release, and give their checksums. One that the user has edited stays."""
    release = output.layout.data
    outdated_keys = _SIZES | {"features"} if has_new_columns else _SIZES
    ours = {pair for manifest in read_manifests(output.layout) for pair in manifest.copied.items()}
    copied = {}
    for source in descriptions:
        with open_source(source) as stream:
            data = _without(outdated_keys, files, source, stream.read())
        copied[source.name] = _checksum(data)
        present = release.read(source.name) if release.exists(source.name) else None
        if present is not None and _checksum(present) == copied[source.name]:
            continue
        # Manifests of release 0.4.0 have the checksum of all the bytes.
        if present is None or ours & {(source.name, _checksum(present)), (source.name, xxh3_128_hexdigest(present))}:
            release.write(source.name, _without_section(data, source.name, output, notes), output.owner)
        else:
            notes.append(f"{source.name} was not copied, since {release} has one of your own.")
    if copied:
        more = " and more" if len(copied) > 10 else ""
        notes.append(f"Copied {', '.join(list(copied)[:10])}{more}.")
    return copied


def _checksum(data: bytes) -> str:
    """Give the checksum of a file without our section, which is no edit of the user's."""
    return xxh3_128_hexdigest(_SECTION.sub(b"", data).rstrip())


def _without(keys: set[str], files: Files, source: Source, data: bytes) -> bytes:
    """Give a description without these keys of its metadata, and without the splits whose files are gone."""
    import yaml

    name = source.name.rpartition("/")[2].lower()
    text = data.decode(errors="surrogateescape")
    try:
        if name in ("dataset_info.json", "dataset_infos.json"):
            document = json.loads(data)
            infos = document.values() if name == "dataset_infos.json" else [document]
            for info in infos:
                if isinstance(info, dict):
                    for key in keys.intersection(info):
                        del info[key]
            return json.dumps(document, indent=2).encode()
        if name == ".huggingface.yaml":
            text = _yaml_without(keys, files, text)
        elif name == "readme.md" and (parts := _FRONT_MATTER.match(text)):
            text = parts["opening"] + _yaml_without(keys, files, parts["yaml"]) + text[parts.end("yaml") :]
    except ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError:
        notify(f"{source.shown} is not well formed, so it was copied as it is, with any sizes that it states.")
    return text.encode(errors="surrogateescape")


def _yaml_without(keys: set[str], files: Files, text: str) -> str:
    """Give YAML without these keys of `dataset_info`, and without the configs whose files are gone.

    This works on the nodes, since loading would turn Norwegian's `no` into `false`.
    """
    import yaml

    root = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(root, yaml.MappingNode):
        return text
    has_changed = False
    for key, value in root.value:
        if key.value == "configs" and files.emptied:
            before = yaml.serialize(value)
            _take_out_gone(value, files, "")
            has_changed |= yaml.serialize(value) != before
        elif key.value == "dataset_info":
            infos = value.value if isinstance(value, yaml.SequenceNode) else [value]
            for info in infos:
                if isinstance(info, yaml.MappingNode) and any(name.value in keys for name, _ in info.value):
                    info.value = [(name, node) for name, node in info.value if name.value not in keys]
                    has_changed = True
    return yaml.serialize(root, allow_unicode=True, width=1000) if has_changed else text


def _take_out_gone(node: Any, files: Files, folder: str) -> bool:
    """Take the patterns, splits and configs whose files are gone out of a YAML node. Tell whether none is left."""
    if isinstance(node.value, str):
        return files.are_gone(folder + node.value)
    if node.id == "sequence":
        kept = [item for item in node.value if not _take_out_gone(item, files, folder)]
        is_gone = bool(node.value) and not kept
        node.value = kept or node.value
        return is_gone
    fields = {key.value: value for key, value in node.value}
    if "data_dir" in fields:
        folder = f"{fields['data_dir'].value.strip('/')}/"
    patterns = fields.get("data_files") or fields.get("path")
    if patterns:
        return _take_out_gone(patterns, files, folder)
    return files.are_gone(f"{folder}**")
