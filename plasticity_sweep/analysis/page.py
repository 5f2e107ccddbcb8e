"""Writes a report: one self-contained page, and every table and figure as files of its own."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from plasticity_sweep import __version__
from plasticity_sweep.analysis.appendix import comparison_table, compute_table, hyperparameter_table
from plasticity_sweep.analysis.charts import Chart, figure_html
from plasticity_sweep.analysis.checks import audit
from plasticity_sweep.analysis.gallery import all_charts
from plasticity_sweep.analysis.leaderboard import leaderboard_table
from plasticity_sweep.analysis.paper_tables import result_tables
from plasticity_sweep.analysis.published import published_table
from plasticity_sweep.analysis.sweep import SweepResults
from plasticity_sweep.results.storage import Storage, location_under
from plasticity_sweep.tables import Table, formats, latex

PAGE = "index.html"
_INVENTORY = ".files"


@dataclass(frozen=True)
class Written:
    """Where the page is, and how many tables and figures it has."""

    page: str
    tables: int
    figures: int


def write_report(sweep: SweepResults, out: str | os.PathLike[str] | None = None) -> Written:
    """Write `index.html`, `tables/` and `figures/` under `out`, a folder or an s3:// address.

    The default is `report` in the results folder.
    """
    storage = Storage(out or location_under(sweep.results.location, "report"))
    checks = audit(sweep)
    results, published = result_tables(sweep), published_table(sweep)
    findings = [(check, check.table()) for check in checks]
    appendix = [comparison_table(sweep), hyperparameter_table(sweep), compute_table(sweep)]
    leaderboard, overview = leaderboard_table(sweep), checks.table()
    tables = [*results, leaderboard, published, overview, *(t for _, t in findings), *appendix]
    tables = [table for table in tables if table.rows]
    charts = all_charts(sweep)

    earlier = _earlier_files(storage)
    files = _write_tables(storage, tables)

    def figures(section: Sequence[Chart]) -> Iterator[tuple[Chart, str]]:
        # Drawn as the page is written, so that one figure at a time is in memory.
        for chart in section:
            rendered = chart.render("png", "pdf")
            for suffix, content in rendered.items():
                files.append(f"figures/{chart.name}.{suffix}")
                storage.write(files[-1], content)
            yield chart, figure_html(chart, rendered["png"])

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    parts = template.generate(
        sweep=sweep,
        version=__version__,
        results=results,
        leaderboard=leaderboard,
        published=published,
        overview=overview,
        findings=findings,
        appendix=appendix,
        charts=charts,
        figures=figures,
        to_html=formats.to_html,
    )
    with storage.writing(PAGE) as page:
        for part in parts:
            page.write(part.encode())
    for stale in earlier.difference(files):
        storage.delete(stale)
    storage.write(_INVENTORY, "\n".join(files).encode())
    figure_count = sum(map(len, charts.values()))
    return Written(location_under(storage.location, PAGE), len(tables), figure_count)


def _write_tables(storage: Storage, tables: Sequence[Table]) -> list[str]:
    writers = {"md": formats.to_markdown, "csv": formats.to_csv, "tex": latex.to_latex}
    texts = {
        f"tables/{table.name}.{suffix}": write(table)
        for table in tables
        for suffix, write in writers.items()
    }
    texts["tables/all.tex"] = latex.document(table.name for table in tables)
    for name, text in texts.items():
        storage.write(name, text.encode())
    return list(texts)


def _earlier_files(storage: Storage) -> set[str]:
    """What the last report wrote here. Left behind, it would pass for current results."""
    try:
        listed = storage.read(_INVENTORY).decode(errors="replace").splitlines()
    except FileNotFoundError:
        return set()
    return {name for name in listed if re.fullmatch(r"(tables|figures)/[\w-]+\.\w+", name)}
