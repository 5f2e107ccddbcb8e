"""One results folder with the cells and runs of several. The inputs are only read."""

import ast
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from plasticity_sweep.data.dataset import DATA_LOCATIONS
from plasticity_sweep.errors import InputError
from plasticity_sweep.results.catalog import SHARDS, WEIGHTS, DamagedShard
from plasticity_sweep.results.files import load_results, refresh, trusted_manifest
from plasticity_sweep.results.frames import Results
from plasticity_sweep.results.manifest import Manifest, PlannedCell, same_proposal
from plasticity_sweep.results.schema import to_json
from plasticity_sweep.results.storage import without_options
from plasticity_sweep.results.store import MANIFEST, Store

#: What two folders must agree on for a cell that both have, and its name in a space.
_PROTOCOL = {
    "grid": "grid",
    "tune_seeds": "tuning seeds",
    "final_seeds": "final seeds",
    "tune_tasks": "tuning tasks",
    "select_by": "select_by",
}

log = logging.getLogger(__name__)


def merge_results(
    folders: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str]
) -> Results:
    """Join folders, local or under s3://, in `out`. Nothing is written if they are refused."""
    if isinstance(folders, str | os.PathLike) or not folders:
        raise InputError("Give a list of the results folders to merge.")
    target = Store(out)
    manifests = {source: _manifest(source, target) for source in map(Store, folders)}
    chosen: list[tuple[Store, PlannedCell]] = []
    for source, manifest in manifests.items():
        for cell in manifest.cells:
            _add(chosen, source, cell)
    _refuse_namesakes(manifests)
    cells = tuple(cell for _, cell in chosen)
    merged = Manifest(
        cells,
        "+".join(dict.fromkeys(manifest.name for manifest in manifests.values())),
        _joined_space(manifests, cells, target),
        {path: text for each in manifests.values() for path, text in each.files.items()},
    )

    target.create()
    if earlier := target.read_manifest():
        hidden = {cell.cell_id for cell in earlier.cells} - {cell.cell_id for cell in merged.cells}
        if hidden:
            log.warning(
                "The tables of %s no longer show %d of its cells, whose runs stay stored. Launch "
                "the space '%s' on it to see them again.",
                *(target.location, len(hidden), earlier.name),
            )
    for source in manifests:
        copy_runs(source, target)
    target.write_manifest(merged)
    return refresh(target, merged)


def _manifest(source: Store, target: Store) -> Manifest:
    first, second = sorted(f"{_path(store)}/" for store in (source, target))
    if second.startswith(first):
        raise InputError(
            f"--out {target.location} overlaps {source.location}, and merging never changes its "
            "inputs. Give a folder apart from them."
        )
    source.check_format()
    if manifest := trusted_manifest(source):
        return manifest
    if not source.catalog.listing():
        load_results(source.location)  # It says what is wrong with a folder that has no tables.
        raise InputError(f"{source.location} has only the tables. Merging needs its store/ too.")
    raise InputError(
        f"{MANIFEST} in {source.location} is missing or damaged. Launch its space on it again, "
        "and then merge."
    )


def _path(store: Store) -> str:
    return without_options(store.location).rstrip("/")


def _add(chosen: list[tuple[Store, PlannedCell]], source: Store, cell: PlannedCell) -> None:
    """Append a new cell; of one that is there already, keep the copy that knows more."""
    for index, (earlier, known) in enumerate(chosen):
        if earlier is source or not _same_entry(known, cell):
            continue
        if cause := _difference(known, cell):
            label = "/".join(filter(None, [cell.problem, cell.optimizer, cell.algorithm]))
            raise InputError(
                f"{earlier.location} and {source.location} define {label} differently: {cause}. "
                "Launch one space on both, which trains only what is missing, or leave the cell "
                "out of one."
            )
        if _progress(cell) > _progress(known):
            chosen[index] = source, cell
        return
    chosen.append((source, cell))


def _progress(cell: PlannedCell) -> tuple[bool, int, bool]:
    return cell.skipped is None, len(cell.configs), len(cell.configs) == cell.configurations


def _same_entry(one: PlannedCell, other: PlannedCell) -> bool:
    """Whether a table would show them in one place."""
    if one.cell_id == other.cell_id:
        return True
    if any(getattr(one, k) != getattr(other, k) for k in ("problem", "optimizer", "algorithm")):
        return False
    # A setting that only a later release has is at its default, unless it is listed as changed.
    keys = one.problem_settings.keys() & other.problem_settings.keys()
    keys |= {*one.changed_settings, *other.changed_settings}
    if one.data_id and one.data_id == other.data_id:
        keys -= set(DATA_LOCATIONS)
    return all(one.problem_settings.get(key) == other.problem_settings.get(key) for key in keys)


def _difference(one: PlannedCell, other: PlannedCell) -> str | None:
    for key, name in _PROTOCOL.items():
        if (values := [getattr(one, key), getattr(other, key)])[0] != values[1]:
            return f"{name} {' against '.join(map(to_json, values))}"
    # Release 0.1 recorded no budget, but only the trials that a search ended with.
    if one.trials != other.trials and one.trial_budget != other.trial_budget:
        return f"trials {to_json(one.trial_budget)} against {to_json(other.trial_budget)}"
    if one.skipped or other.skipped:
        return None  # Without its data, a cell has no ids to compare.
    if one.cell_id != other.cell_id:
        if one.data_id and one.data_id == other.data_id:
            return "the code of its problem or model differs"
        both_known = one.data_id and other.data_id
        return f"the content of its data{'' if both_known else ', or its problem,'} differs"
    same_code = []
    for ours, theirs in zip(one.configs, other.configs, strict=False):
        proposals = ours.hyperparameters.items()
        if not one.trials or ours.hyperparameters == theirs.hyperparameters:
            same_code.append(ours.config_id == theirs.config_id)
        elif not all(same_proposal(x, theirs.hyperparameters.get(key)) for key, x in proposals):
            return "its searches proposed different configurations"
    # Ids come first, since release 0.1 recorded no hash of the code alone.
    if not same_code and one.configs and other.configs:
        same_code.append(one.code_hash == other.code_hash)
    if not all(same_code):
        return "the code or version of its algorithm or optimizer differs"
    return None


def _refuse_namesakes(manifests: dict[Store, Manifest]) -> None:
    """Tables go by name, so two plug-ins of one name would pass for one, in different cells too."""
    seen: dict[str, tuple[Store, dict[str, str]]] = {}
    for source, manifest in manifests.items():
        used = {
            name
            for cell in manifest.cells
            for name in (cell.problem, cell.optimizer, cell.problem_settings.get("model"))
            + tuple(cell.algorithm.split("+"))
        }
        for path, text in manifest.files.items():
            for name in filter(used.__contains__, _declared_names(text)):
                # The file that declares it may have any name. It imports from those beside it.
                code = {"": text} | _files_beside(path, manifest)
                earlier, known = seen.setdefault(name, (source, code))
                if earlier is not source and any(known.get(k, code[k]) != code[k] for k in code):
                    raise InputError(
                        f"{earlier.location} and {source.location} have different code for the "
                        f"plug-in '{name}'. Launch both with one file, or rename one of the two."
                    )


def _files_beside(path: str, manifest: Manifest) -> dict[str, str]:
    """The texts in that file's `plugins/DIGEST/`, by their paths from there."""
    folder = "/".join(path.split("/")[:2]) + "/"
    files = manifest.files
    return {each.removeprefix(folder): files[each] for each in files if each.startswith(folder)}


def _declared_names(source: str) -> Iterator[str]:
    """Each `name = "..."` of a class. Merging does not run a colleague's code."""
    for node in ast.walk(ast.parse(source)):
        for line in node.body if isinstance(node, ast.ClassDef) else ():
            match line:
                case ast.Assign([ast.Name("name")], ast.Constant(str(name))) | ast.AnnAssign(
                    ast.Name("name"), _, ast.Constant(str(name))
                ):
                    yield name


def _joined_space(
    manifests: dict[Store, Manifest], cells: Sequence[PlannedCell], target: Store
) -> str:
    """A space that launches the merged cells, with a block for each."""
    plugins, places = [], []
    blocks: dict[int, dict[str, Any]] = {}
    for source, manifest in manifests.items():
        document = yaml.safe_load(manifest.space) or {}
        plugins += document.get("plugins", [])
        places += [_rebased(place, source, target) for place in document.get("found_at", [])]
        blocks.update(zip(map(id, manifest.cells), _cell_blocks(document), strict=False))
    joined = {
        "plugins": list(dict.fromkeys(plugins)),
        "found_at": list(dict.fromkeys(places)),
        "blocks": [
            _unambiguous(blocks[id(cell)], cell, cells) for cell in cells if id(cell) in blocks
        ],
    }
    text = {key: items for key, items in joined.items() if items}
    return yaml.dump(
        text, Dumper=_WithoutAliases, sort_keys=False, default_flow_style=None, width=100
    )


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _cell_blocks(document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A resolved space lists its cells in order, with one problem and optimizer to a block."""
    for block in document.get("blocks", []):
        for algorithm, grid in block["algorithms"].items():
            yield block | {"algorithms": {algorithm: grid}}


def _unambiguous(
    block: dict[str, Any], cell: PlannedCell, cells: Sequence[PlannedCell]
) -> dict[str, Any]:
    """With the data's full path, where its short name fits another folder's data too."""
    settings = dict(block["problems"][cell.problem])
    for key in settings.keys() & set(DATA_LOCATIONS):
        others = (each.problem_settings.get(key) for each in cells if each.data_id != cell.data_id)
        if any(str(path).endswith(f"/{settings[key]}") for path in others):
            settings[key] = cell.problem_settings[key]
    return block | {"problems": {cell.problem: settings}}


def _rebased(place: str, source: Store, target: Store) -> str:
    absolute = os.path.normpath(Path(source.location, place))
    return absolute if target.storage.remote else os.path.relpath(absolute, target.location)


def copy_runs(source: Store, target: Store) -> None:
    """All that are stored, of whichever space. Weights go first, as when a pack ends."""
    present = target.storage.sizes(WEIGHTS)
    for name, size in source.storage.sizes(WEIGHTS).items():
        if present.get(name) != size:
            source.storage.copy_to(f"{WEIGHTS}/{name}", target.storage)
    for name in sorted(source.catalog.listing() - target.catalog.listing()):
        with suppress(DamagedShard):  # The catalog has warned of it.
            target.storage.write(f"{SHARDS}/{name}", source.catalog.content(name))
