"""`plasticity-sweep data`: list, fetch and prepare data sets ahead of a launch."""

import argparse
import sys
from pathlib import Path

from plasticity_sweep import cli
from plasticity_sweep.data.access import KNOWN_SETS, availability, prepare
from plasticity_sweep.data.array_sets import find_npz
from plasticity_sweep.data.dataset import DataRequest, Dataset
from plasticity_sweep.data.folders import (
    cache_folder,
    chosen_data_folder,
    named_path,
)
from plasticity_sweep.data.image_layouts import find_layout
from plasticity_sweep.data.labelled import LabelledSet
from plasticity_sweep.data.sources import is_named
from plasticity_sweep.data.text import read_words
from plasticity_sweep.data.tokenizer import GPT2
from plasticity_sweep.errors import InputError


@cli.command
def main(argv: list[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    folder = chosen_data_folder(options.data)
    requests = [_request(name, folder, options.tokenizer) for name in options.sets or KNOWN_SETS]
    found = {request: availability(request, folder) for request in requests}

    width = max(len(request.source) for request in found)
    print(f"Data folder: {folder}\nCache: {cache_folder()}\n")
    for request, status in found.items():
        print(f"{request.source:<{width}}  {status.state:<9}  {status.detail}")
    if not options.sets and (others := _other_sets(folder, {s.detail for s in found.values()})):
        print(f"\nAlso there, and used only where `data` names them: {', '.join(others)}")
    if options.list:
        return cli.COMPLETE

    print(flush=True)
    exit_status = cli.COMPLETE
    for request, status in found.items():
        if status.state == "missing":
            if options.sets:
                exit_status = max(exit_status, cli.INCOMPLETE)
            continue
        try:
            dataset = prepare(request, folder)
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            failure = cli.INCOMPLETE if status.state == "fetchable" else cli.BAD_INPUT
            exit_status = max(exit_status, failure)
        else:
            print(f"{request.source:<{width}}  {'ready':<9}  {_describe(dataset)}", flush=True)
    return exit_status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plasticity-sweep data",
        description="List the data sets, download those that can be, and prepare each one's cache.",
    )
    parser.add_argument(
        "sets",
        nargs="*",
        metavar="SET",
        help=f"a path, a set of torchvision's, or {', '.join(KNOWN_SETS)} (default: these)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="default: $PLASTICITY_DATA, or the user's cache"
    )
    parser.add_argument("--tokenizer", default=GPT2, help=f"a name or a file (default: {GPT2})")
    parser.add_argument("--list", "--dry-run", action="store_true", help="only list")
    return parser


def _request(source: str, folder: Path, tokenizer: str) -> DataRequest:
    for name, kind in KNOWN_SETS.items():
        if is_named(source, name):
            return DataRequest(kind, name, tokenizer)
    path = named_path(source, folder)
    if path is not None and path.is_file() and not find_npz(path):
        request = DataRequest("text", source, tokenizer)
        if availability(request, folder).state != "present":
            read_words(path)  # A file that is no text is refused before a tokenizer is asked for.
        return request
    request = DataRequest("labelled", source)
    status = availability(request, folder)
    if status.state == "missing":
        raise InputError(status.detail.removeprefix("data: "))
    return request


def _other_sets(folder: Path, listed: set[str]) -> list[str]:
    return [
        path.name
        for path in sorted(folder.glob("*"))
        if str(path) not in listed
        and path.stem not in KNOWN_SETS
        and (path.suffix in (".txt", ".npz") or find_layout(path, image_folders=False))
    ]


def _describe(dataset: Dataset) -> str:
    arrays = dataset.arrays
    if "words" in arrays:
        size = f"{len(arrays['words']):,} words, {len(arrays['vocabulary']):,} distinct tokens"
    else:
        examples = LabelledSet(dataset)
        noun = "images" if len(examples.shape) > 1 else "examples"
        size = f"{len(examples.train):,} {noun} in {examples.classes:,} classes"
        size += f", {arrays['images'].dtype} {'×'.join(map(str, examples.shape))}"
        if examples.test:
            size += f", and {len(examples.test):,} to test on"
    caveat = "" if dataset.official else "; not the paper's set"
    return f"{dataset.name}: {size}{caveat}"
