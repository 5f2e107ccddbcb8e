"""A sweep's cluster and jobs are named after its results, so that no sweep ends another."""

import hashlib
import re
from pathlib import Path

from plasticity_sweep.shipped import default_results

PREFIX = "plasticity"


def last_part(out: str) -> str:
    return out.partition("?")[0].rstrip("/").rpartition("/")[2] or "results"


def sweep_name(out: str, place: str = "") -> str:
    """`place` tells apart machines on which one path means different folders."""
    location = out.partition("?")[0] if out.startswith("s3://") else f"{place}:{out}"
    digest = hashlib.sha256(location.rstrip("/").encode()).hexdigest()[:8]
    words = re.findall("[a-z0-9]+", last_part(out).lower()[:24])
    return "-".join([PREFIX, *words, digest])


def default_home(out: str) -> Path:
    return default_results(last_part(out)).resolve()
