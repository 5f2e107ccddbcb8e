"""Which file a space's name stands for, and what a sweep of it is called."""

import os
from pathlib import Path

from plasticity_sweep.errors import InputError, suggest
from plasticity_sweep.settings import canonical_name
from plasticity_sweep.shipped import shipped_files


def absolute_path(text: str, folder: Path) -> Path:
    # Unlike Path.expanduser, this leaves an unknown `~user` alone and does not raise.
    path = folder / os.path.expanduser(text)  # noqa: PTH111
    # A link keeps its own name, which may say what kind of file it is.
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


def find_space(name_or_file: str, folder: Path) -> Path:
    """A shipped space's name comes before a file of that name; `./quick` is the file."""
    shipped = shipped_files("search_spaces")
    if canonical_name(name_or_file) in shipped:
        return shipped[canonical_name(name_or_file)]
    paths = [absolute_path(name_or_file + suffix, folder) for suffix in ("", ".yaml", ".yml")]
    for path in paths:
        # Unlike Path.is_file, this does not raise on a name that is too long.
        if os.path.isfile(path):  # noqa: PTH113
            return path
    raise InputError(
        f"'{name_or_file}' is not a shipped space, and {paths[0]} is not a file. "
        + suggest(canonical_name(paths[0].stem), shipped)
    )


def space_name(name_or_file: str) -> str:
    """As a launch named it, although its file may be gone by now."""
    try:
        return find_space(name_or_file, Path.cwd()).stem
    except InputError:
        path = Path(name_or_file)
        # `lr0.1` stood for `lr0.1.yaml`.
        return path.stem if path.suffix[1:].isalpha() else path.name
