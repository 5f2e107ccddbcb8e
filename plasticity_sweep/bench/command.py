"""Measure speed and memory on this machine, beside a plain PyTorch loop."""

import argparse
import json
import math
import sys
from collections.abc import Collection
from importlib import import_module
from pathlib import Path
from typing import Any

from rich.console import Console

from plasticity_sweep import __version__, cli
from plasticity_sweep.bench.measure import ProcessFailed
from plasticity_sweep.bench.options import Options
from plasticity_sweep.bench.tables import Table
from plasticity_sweep.errors import InputError, suggest
from plasticity_sweep.settings import canonical_name
from plasticity_sweep.tables import to_rich

#: Each section's module, and what it measures.
SECTIONS = {
    "machine": "the hardware and its matrix-multiply peak",
    "steps": "run-steps a second on one core, beside the plain loop",
    "targets": "a method of your own beside built-in ones, JAX and a bare PyTorch loop",
    "gpu": "`steps` on a GPU, eager and compiled, if there is one",
    "gpu_code": "launches and bytes of the generated CUDA code, without a GPU",
    "studies": "the single-neuron problems",
    "memory": "a worker's memory, and its growth with the tasks",
    "dropin": "what the drop-in classes add to a plain step",
    "quick": "`launch --space quick` from cold caches",
    "sweep": "a launch of --minutes on all cores, against the one-core rate",
    "data": "preparing a set of ImageNet-32's size",
    "report": "reporting a folder of the whole paper's size",
}
DEFAULT_SECTIONS = ("machine", "steps", "targets", "gpu", "studies", "memory", "dropin")
_WIDTH_OFF_TERMINAL = 140


@cli.command
def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    sections = _names("--sections", arguments.sections, [*SECTIONS, "all"]) or DEFAULT_SECTIONS
    options = _options(arguments)
    document: dict[str, Any] = {"version": __version__, "length": options.length, "sections": {}}
    _save(arguments.json, document)
    _use_one_thread()

    status = cli.COMPLETE
    for name in SECTIONS if "all" in sections else sections:
        print(f"Measuring {SECTIONS[name]} ...", file=sys.stderr, flush=True)
        try:
            for table in import_module(f"{__package__}.{name}").run(options):
                document["sections"].setdefault(name, []).append(table.as_json())
                _save(arguments.json, document)
                _show(table, arguments.markdown)
        except ProcessFailed as error:
            print(f"error: {name}: a measured process failed. {error}", file=sys.stderr)
            status = cli.INCOMPLETE
    return status


def _parser() -> argparse.ArgumentParser:
    lines = [
        f"  {name:<8} {text}{'' if name in DEFAULT_SECTIONS else ' (on request)'}"
        for name, text in SECTIONS.items()
    ]
    parser = argparse.ArgumentParser(
        "plasticity-sweep bench",
        description=__doc__,
        epilog="\n".join(["sections:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--sections", default="", metavar="A,B|all", help="what to measure; see below")
    for name in ("problems", "algorithms", "optimizers"):
        add(f"--{name}", default="", metavar="A,B", help=f"time only these {name}")
    add("--length", type=float, default=1, metavar="X", help="multiplies the timed work")
    add("--minutes", type=float, default=10, metavar="N", help="of the sweep section (default: 10)")
    add("--data", metavar="DIR", help="where data is (default: $PLASTICITY_DATA, or the cache)")
    add("--imagenet", default="imagenet32", metavar="PATH", help="a stand-in for ImageNet-32")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    add("--markdown", action="store_true", help="print the tables as Markdown")
    return parser


def _options(arguments: argparse.Namespace) -> Options:
    for name in ("length", "minutes"):
        if not 0 < (value := getattr(arguments, name)) < math.inf:
            raise InputError(f"--{name}: {value:g} is not allowed. Give a number above 0.")
    data = Path(arguments.data).expanduser().resolve() if arguments.data else None
    if data and not data.is_dir():
        raise InputError(f"--data: {data} is not a folder. Name the folder that holds the data.")

    # This loads torch, which `--help` and a mistyped flag should not wait for.
    from plasticity_sweep.bench import samples

    cells = samples.paper_cells()
    options = Options(
        data,
        _names("--problems", arguments.problems, samples.SAMPLES),
        _names("--algorithms", arguments.algorithms, {cell.algorithm for cell in cells}),
        _names("--optimizers", arguments.optimizers, {str(cell.optimizer) for cell in cells}),
        arguments.length,
        arguments.minutes,
        arguments.imagenet,
    )
    if not samples.chosen_problems(options):
        raise InputError(
            "The paper has no cell with these --problems, --algorithms and --optimizers. "
            "Leave one out."
        )
    return options


def _names(flag: str, given: str, known: Collection[str]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(canonical_name(name) for name in given.split(",") if name.strip()))
    for name in names:
        if name not in known:
            raise InputError(f"{flag}: the benchmark has no '{name}'. {suggest(name, known)}")
    return names


def _use_one_thread() -> None:
    import torch

    torch.set_num_threads(1)


def _show(table: Table, markdown: bool) -> None:
    if markdown:
        print(table.as_markdown(), flush=True)
        return
    width = None if sys.stdout.isatty() else _WIDTH_OFF_TERMINAL
    console = Console(width=width, markup=False, highlight=False)
    console.print(table.title, style="bold")
    if table.rows:
        console.print(to_rich(table.shown()))
    console.print(" ".join(table.notes), end="\n\n")


def _save(path: Path | None, document: dict[str, Any]) -> None:
    """Called after every table, so that an interruption loses only the one under way."""
    if path is None:
        return
    try:
        path.expanduser().write_text(json.dumps(document, indent=1) + "\n")
    except OSError as error:
        raise InputError(f"--json: cannot write {path} ({error.strerror}). Name another.") from None
