"""The table and chart libraries, taken from the packages that ship them, without importing those."""

import re
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from importlib.util import find_spec
from pathlib import Path

from steadybench.errors import warn

_BUNDLED = re.compile(r"/\*! Bundled license information:(.*)\*/", re.DOTALL)


@dataclass(frozen=True)
class Library:
    title: str
    sources: dict[str, str]  # by the names under which the page's scripts ask for them
    notice: str  # its licence, and those of what it bundles


def _library(package: str, title: str, use: str, files: dict[str, str]) -> Library | None:
    try:
        found, spec = distribution(package), find_spec(package)
        folder = Path(spec.origin or "").parent if spec else Path(package)
        sources = {name: (folder / file).read_text(encoding="utf-8") for name, file in files.items()}
    except (PackageNotFoundError, OSError) as error:
        warn(f"report.html will have no {use}: {error}. Install steadybench again, which brings `{package}`.")
        return None
    licences = (
        file for file in found.files or () if file.name.startswith("LICENSE") and "-info" in str(file)
    )
    notices = [file.read_text(encoding="utf-8") for file in licences]
    notices += [text for source in sources.values() for text in _BUNDLED.findall(source)]
    return Library(f"{title}, from {package} {found.version}", sources, "\n".join(notices).strip())


def for_tables() -> Library | None:
    files = {"datatables": "html/dt_bundle.js", "datatables_style": "html/dt_bundle.css"}
    return _library("itables", "DataTables", "sorting or filtering", files)


def for_charts() -> Library | None:
    files = {"bokeh": "server/static/js/bokeh.min.js", "bokeh_api": "server/static/js/bokeh-api.min.js"}
    return _library("bokeh", "BokehJS", "values of marks", files)
