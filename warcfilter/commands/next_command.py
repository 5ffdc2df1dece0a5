"""Makes the command that `verify` suggests for a release with refused or unchecked rows.

Knows the command line's flags and a folder's stored settings. It checks nothing and runs nothing.
"""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from warcfilter.errors import redact
from warcfilter.index.layout import Layout
from warcfilter.index.receipts import Footer
from warcfilter.rules.loading import fetch_command
from warcfilter.rules.policy import PRESETS, Policy
from warcfilter.storage.locations import as_list
from warcfilter.work.inventory import names_again
from warcfilter.work.running import Summary

_REPEATED_OPTIONS = (
    "index",
    "sites",
    "deny",
    "policy",
    "agents",
    "forget",
    "max_age",
    "unchecked",
    "unmatched",
    "id_column",
    "url_column",
    "date_column",
)


def next_command(
    summary: Summary,
    dataset: list[str],
    layout: Layout | None,
    given_options: Mapping[str, Any],
    policy: Policy,
    *,
    has_refusals: bool,
    has_failing_unchecked: bool,
) -> str:
    """Give the shell command that fetches the missing site files, or else the one that makes the next release.

    A missing fetch comes first, since it may bring further refusals. `layout` is None for a dataset without evidence.
    """
    options = _with_stored_choices(given_options, policy, layout, summary)
    lacks_a_fetch = "never asked" in summary.counts.causes or "too old" in summary.counts.causes
    if has_failing_unchecked and lacks_a_fetch:
        return fetch_command(names_again(dataset), options)

    name = redact(dataset[0]).rstrip("/")
    if os.path.basename(name) in (".", ".."):
        name = os.path.abspath(name)
    if not layout or layout.is_applied:
        command = ["apply", *map(redact, dataset)]
    elif summary.noun == "capture":
        command = ["filter", f"{name}/warc"]
    else:
        command = ["apply", "DATASET"]
    if has_failing_unchecked and not has_refusals:
        options["unchecked"] = "drop"
    return shlex.join(["warcfilter", *command, *_as_flags(options), "-o", f"{name}-next"])


def _with_stored_choices(
    given_options: Mapping[str, Any], policy: Policy, layout: Layout | None, summary: Summary
) -> dict[str, Any]:
    """Copy the given options, and add the policy and the columns that a folder's evidence brought."""
    options = dict(given_options)
    if not (layout and layout.parts):
        return options
    policy = policy.as_today
    preset = PRESETS[policy.extends]
    if options.get("policy") is None:
        fits_in_flags = not (policy.drop or policy.ignore) and set(preset.agents) <= set(policy.agents)
        if fits_in_flags:
            options["policy"] = None if preset.extends == "default" else preset.extends
            options["agents"] = sorted(set(policy.agents).difference(preset.agents))
        else:
            options["policy"] = "YOUR-POLICY.toml"
    if layout.parts[0].footer(Footer).settings.options.get("choice of columns"):
        for kind, names in summary.columns.items():
            options[f"{kind.lower()}_column"] = names if kind == "URL" else names[:1]
    return options


def _as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name in _REPEATED_OPTIONS:
        flag = "--agent" if name == "agents" else f"--{name.replace('_', '-')}"
        option = options.get(name)
        if name == "max_age" and option is not None:
            option = f"{option:g}"
        for value in as_list(option or None):
            yield flag
            yield redact(value)
