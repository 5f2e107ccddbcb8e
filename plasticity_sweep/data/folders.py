"""Where data is looked for, downloaded to and cached."""

import os
import stat
from pathlib import Path


def cache_folder() -> Path:
    """`$PLASTICITY_CACHE`, or else the package's folder in the user's cache."""
    if named := _named_by("PLASTICITY_CACHE"):
        return named
    from platformdirs import user_cache_path

    return user_cache_path("plasticity-sweep")


def default_data_folder() -> Path:
    """`$PLASTICITY_DATA`, or else a folder in the cache. It need not exist."""
    return _named_by("PLASTICITY_DATA") or cache_folder() / "data"


def chosen_data_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or default_data_folder()).expanduser().resolve()


def download_folder(data_folder: Path) -> Path:
    """The data folder itself, unless it is read-only."""
    nearest = next(path for path in (data_folder, *data_folder.parents) if path.exists())
    # Root passes `os.access` anywhere, but should leave a folder marked read-only alone.
    marked_writable = nearest.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    if marked_writable and os.access(nearest, os.W_OK):
        return data_folder
    return cache_folder() / "data"


def named_path(name: str, data_folder: Path) -> Path | None:
    """A setting's path: absolute, under the data folder, or under the current one."""
    path = Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib's raises on an unknown user)
    return next((place.resolve() for place in (data_folder / path, path) if place.exists()), None)


def _named_by(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return Path(value).expanduser().resolve() if value else None
