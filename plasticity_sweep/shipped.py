"""Finds the search spaces, cluster files, constraints and results that come with the project."""

from pathlib import Path
from typing import Literal


def shipped_files(folder: Literal["search_spaces", "clusters"]) -> dict[str, Path]:
    """The folder's YAML files by stem."""
    return {path.stem: path for path in sorted(_shipped(folder).glob("*.yaml"))}


def constraints_file() -> Path:
    """The tested version of every dependency, for `pip install --constraint`."""
    return _shipped("constraints.txt")


def shipped_results(name: str) -> Path | None:
    """`results/NAME`, if it is one of the folders that a clone brings."""
    # The marker lies beside the folder, so that a copy of the folder is the user's own.
    folder = Path("results", name)
    return folder if folder.is_dir() and Path("results", f"{name}.shipped").exists() else None


def default_results(name: str) -> Path:
    """Where results go unless a folder is named. That is never into a shipped one."""
    return Path("results", f"{name}-local" if shipped_results(name) else name)


def _shipped(name: str) -> Path:
    """A wheel has it inside the package, a checkout beside it."""
    package = Path(__file__).resolve().parent
    return package / name if (package / name).exists() else package.parent / name
