"""Remove from web crawls what publishers have refused to machine learning, and keep the evidence."""

import importlib
from typing import TYPE_CHECKING

from warcfilter.errors import UsageError, WarcfilterError
from warcfilter.version import __version__

if TYPE_CHECKING:
    from warcfilter.api.applying import apply as apply
    from warcfilter.api.asking import compact as compact
    from warcfilter.api.asking import explain as explain
    from warcfilter.api.asking import query as query
    from warcfilter.api.asking import report as report
    from warcfilter.api.asking import stats as stats
    from warcfilter.api.filtering import captures as captures
    from warcfilter.api.filtering import filter as filter
    from warcfilter.api.filtering import judge as judge
    from warcfilter.api.filtering import load_judge as load_judge
    from warcfilter.api.filtering import scan as scan
    from warcfilter.api.sites import build_sites as build_sites
    from warcfilter.api.sites import site_urls as site_urls
    from warcfilter.api.summary import FilesFailedError as FilesFailedError
    from warcfilter.api.summary import Summary as Summary
    from warcfilter.api.verifying import verify as verify
    from warcfilter.model import Capture as Capture
    from warcfilter.model import Evidence as Evidence
    from warcfilter.model import Statement as Statement
    from warcfilter.model import Verdict as Verdict

# Imported on first use, so that `--help` and each command load only what they need.
_EXPORTS = {
    "api.applying": ("apply",),
    "api.asking": ("compact", "explain", "query", "report", "stats"),
    "api.filtering": ("captures", "filter", "judge", "load_judge", "scan"),
    "api.summary": ("FilesFailedError", "Summary"),
    "api.sites": ("build_sites", "site_urls"),
    "api.verifying": ("verify",),
    "model": ("Capture", "Evidence", "Statement", "Verdict"),
}
__all__ = ["UsageError", "WarcfilterError", "__version__"]
__all__ += [name for names in _EXPORTS.values() for name in names]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"warcfilter.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'warcfilter' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
