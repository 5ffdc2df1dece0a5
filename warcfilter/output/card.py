"""Carries a dataset's card and licence over to its release, without the sizes that cleaning has made wrong."""

import json
import re
from collections.abc import Sequence

from xxhash import xxh3_128_hexdigest

from warcfilter.errors import notify
from warcfilter.output.folder import Output
from warcfilter.output.manifest import read_manifests
from warcfilter.storage.locations import Source
from warcfilter.storage.opening import open_source

_FRONT_MATTER = re.compile(r"(?s)\A(\ufeff?\s*---[ \t]*\r?\n)(.*?\n)(---[ \t]*(?:\r?\n|\Z))")
# `load_dataset` fails if these are wrong, and works them out if they are missing.
_SIZES = {"splits", "download_size", "dataset_size", "size_in_bytes", "download_checksums"}


def carry_over(output: Output, files: Sequence[Source], has_new_columns: bool, notes: list[str]) -> dict[str, str]:
    """Give the checksum of each. One that the user has edited in the release stays as it is."""
    release, copied = output.layout.data, {}
    ours = {pair for manifest in read_manifests(output.layout) for pair in manifest.copied.items()}
    for source in files:
        with open_source(source) as stream:
            data = _without(_SIZES | ({"features"} if has_new_columns else set()), source, stream.read())
        copied[source.name] = xxh3_128_hexdigest(data)
        present = xxh3_128_hexdigest(release.read(source.name)) if release.exists(source.name) else None
        if present is None or (present != copied[source.name] and (source.name, present) in ours):
            release.write(source.name, data, output.owner)
        elif present != copied[source.name]:
            notes.append(f"{source.name} was not copied, since {release} has one of your own.")
    if copied:
        notes.append(f"Copied {', '.join(list(copied)[:10])}{' and more' if len(copied) > 10 else ''}.")
    return copied


def _without(keys: set[str], source: Source, data: bytes) -> bytes:
    import yaml

    name, text = source.name.rpartition("/")[2].lower(), data.decode(errors="surrogateescape")
    try:
        if name in ("dataset_info.json", "dataset_infos.json"):
            infos = json.loads(data)
            for info in infos.values() if name == "dataset_infos.json" else [infos]:
                for key in keys.intersection(info) if isinstance(info, dict) else ():
                    del info[key]
            return json.dumps(infos, indent=2).encode()
        if name == ".huggingface.yaml":
            text = _yaml_without(keys, text)
        elif name == "readme.md" and (parts := _FRONT_MATTER.match(text)):
            text = parts[1] + _yaml_without(keys, parts[2]) + text[parts.end(2) :]
    except ValueError, TypeError, AttributeError, RecursionError, yaml.YAMLError:
        notify(f"{source.shown} is not well formed, so it was copied as it is, with any sizes that it states.")
    return text.encode(errors="surrogateescape")


def _yaml_without(keys: set[str], text: str) -> str:
    """This works on the nodes, since loading would turn Norwegian's `no` into `false`."""
    import yaml

    root, has_changed = yaml.compose(text, yaml.SafeLoader), False
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        infos = value.value if isinstance(value, yaml.SequenceNode) else [value]
        for info in infos if key.value == "dataset_info" else ():
            if isinstance(info, yaml.MappingNode) and any(each.value in keys for each, _ in info.value):
                info.value, has_changed = [pair for pair in info.value if pair[0].value not in keys], True
    return yaml.serialize(root, allow_unicode=True, width=1000) if has_changed else text
