"""A shard: one Parquet file with a row per run of a pack, and each curve column as a list.

Its name ends in its hash and size. So two writers never collide, a truncated shard shows in a
listing, and any other damage shows when it is read.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from plasticity_sweep import __version__, randomness
from plasticity_sweep.contract import tenth
from plasticity_sweep.results.records import RunResult, exact_mean, exact_sum, pack_id
from plasticity_sweep.results.schema import OUTCOME, check_version, digest, stamped, to_json

Curve = dict[str, np.ndarray]

_NAME = re.compile(r"(?P<pack>[0-9a-f]{16})-(?P<digest>[0-9a-f]{16})-(?P<size>\d+)\.parquet")
_CURVE = "curve_"


def encode(results: Sequence[RunResult]) -> tuple[str, bytes]:
    """The shard's name and content."""
    table = pa.Table.from_pylist([_outcome(result) for result in results], OUTCOME)
    descriptions = [to_json(result.description) for result in results]
    table = table.append_column("description", pa.array(descriptions, pa.string()))
    columns = sorted({column for result in results for column in result.curve})
    for column in columns:
        lists = [
            np.asarray(result.curve[column], np.float64) if column in result.curve else None
            for result in results
        ]
        table = table.append_column(_CURVE + column, pa.array(lists, pa.list_(pa.float64())))
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.cast(stamped(table.schema)),
        sink,
        compression="zstd",
        use_dictionary=False,
        use_byte_stream_split=[f"{_CURVE}{column}.list.element" for column in columns],
        write_statistics=False,
    )
    content = sink.getvalue().to_pybytes()
    pack = pack_id([result.run_id for result in results])
    return f"{pack}-{digest(content)}-{len(content)}.parquet", content


def stated_size(name: str) -> int | None:
    """None for a file that is no shard."""
    match = _NAME.fullmatch(name)
    return int(match["size"]) if match else None


def is_intact(name: str, content: bytes) -> bool:
    return name.split("-")[1] == digest(content)


def pack_of(name: str) -> str:
    return name.split("-")[0]


def weights_name(shard: str, run_id: str) -> str:
    """Tied to the shard, since another copy of the run may have ended with other last bits."""
    return f"{run_id}-{shard.split('-')[1]}.zip"


def decode_runs(content: bytes, where: str) -> tuple[list[dict[str, Any]], list[str]]:
    """The outcome of each of the shard's runs, and the names of its curve columns."""
    file = pq.ParquetFile(pa.BufferReader(content))
    schema = file.schema_arrow
    check_version(schema.metadata[b"format_version"], where)
    known = [name for name in OUTCOME.names if name in schema.names]
    return file.read(known, use_threads=False).to_pylist(), _curve_columns(schema)


def decode_descriptions(content: bytes) -> dict[str, dict[str, Any]]:
    """By run id."""
    rows = pq.ParquetFile(pa.BufferReader(content)).read(["run_id", "description"]).to_pylist()
    return {row["run_id"]: json.loads(row["description"]) for row in rows}


def decode_curves(content: bytes) -> dict[str, Curve]:
    """By run id."""
    file = pq.ParquetFile(pa.BufferReader(content))
    columns = _curve_columns(file.schema_arrow)
    table = file.read(["run_id", *(_CURVE + column for column in columns)], use_threads=False)
    run_ids = table["run_id"].to_pylist()
    curves: dict[str, Curve] = {run_id: {} for run_id in run_ids}
    for column in columns:
        for run_id, values in zip(run_ids, table[_CURVE + column], strict=True):
            if values.is_valid:
                curves[run_id][column] = values.values.to_numpy()
    return curves


def _curve_columns(schema: pa.Schema) -> list[str]:
    return [name.removeprefix(_CURVE) for name in schema.names if name.startswith(_CURVE)]


def _outcome(result: RunResult) -> dict[str, Any]:
    loss = np.asarray(result.curve.get("loss", ()), np.float64)
    if any(np.shape(values) != loss.shape for values in result.curve.values()):
        raise ValueError(f"The curve of run {result.run_id} needs one value a task in each column.")
    if reserved := {"run_id", "task"} & set(result.curve):
        raise ValueError(f"A curve column cannot be called '{reserved.pop()}'.")
    status, loss_sum = result.status, exact_sum(loss)
    if status == "completed" and not len(loss):
        raise ValueError(f"Run {result.run_id} is marked completed but has no losses.")
    if status in ("completed", "pruned") and not math.isfinite(loss_sum):
        status = "diverged"
    accuracy = result.curve.get("accuracy") if status == "completed" else None
    last_tenth = -tenth(len(loss))
    versions = {"plasticity_sweep": __version__, "draws": randomness.VERSION, **result.versions}
    return {
        "run_id": result.run_id,
        "status": status,
        "tasks_done": len(loss),
        "loss_sum": loss_sum if status in ("completed", "pruned") else None,
        "mean_loss": loss_sum / len(loss) if status == "completed" else None,
        "final_accuracy": None if accuracy is None else exact_mean(accuracy[last_tenth:]),
        "seconds": result.seconds,
        "device": result.device,
        "step": result.step,
        "error": result.error,
        "versions": to_json(versions),
        "mode": result.mode,
        "placement": result.placement,
        "has_weights": result.weights is not None,
        "start_of": result.start_of,
    }
