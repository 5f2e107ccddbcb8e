"""Which space the tables describe, under damage and under several launches."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from plasticity_sweep import InputError, load_results
from plasticity_sweep.results import Manifest, Store, refresh
from tests.results.folders import cell, finished, released_sweep, result, started, tune
from tests.results.test_tables import assert_same

FORMAT_1 = Path(__file__).parent / "format_1"


def stored_cells(folder):
    return pd.read_parquet(folder / "cells.parquet")


def test_no_flipped_bit_changes_a_manifest_unnoticed(tmp_path):
    _, manifest = started(tmp_path)
    whole = manifest.encode()
    for position in range(len(whole)):
        content = bytearray(whole)
        content[position] ^= 1 << position % 8
        try:
            assert Manifest.decode(bytes(content), "here") == manifest
        except (ValueError, KeyError):
            continue


@pytest.mark.parametrize("checksummed", [True, False])
def test_a_flipped_bit_gives_no_winner_that_never_ran(tmp_path, caplog, checksummed):
    if checksummed:
        refresh(*finished(tmp_path))
    else:
        shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    whole = load_results(tmp_path)
    assert not whole.warnings and len(whole.curves)
    path = tmp_path / "store/manifest.json"
    path.write_text(path.read_text().replace('"eta": 0.2', '"eta": 0.6'))

    results = load_results(tmp_path)
    assert json.loads(results.selection.loc[0, "hyperparameters"])["eta"] == 0.2
    assert_same(results, whole)
    assert "manifest.json" in results.warnings[0] and results.warnings[0] in caplog.text


def test_nor_does_it_in_a_sweep_that_release_0_1_left_without_tables(tmp_path):
    shipped = load_results(released_sweep(tmp_path)).selection
    for table in tmp_path.glob("*.parquet"):
        table.unlink()
    assert load_results(tmp_path).selection["hyperparameters"].equals(shipped["hyperparameters"])
    path = tmp_path / "store/manifest.json"
    path.write_text(path.read_text().replace('"lr": 0.01', '"lr": 0.03'))
    with pytest.raises(InputError, match="manifest.json.*damaged"):
        load_results(tmp_path)


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b""), Path.unlink])
def test_without_a_manifest_an_older_space_does_not_pass_for_complete(tmp_path, damage):
    store, manifest = finished(tmp_path)
    refresh(store, manifest)
    store.write_manifest(Manifest((cell("later"),), "later"))
    assert not load_results(tmp_path).complete
    damage(tmp_path / "store/manifest.json")

    results = load_results(tmp_path)
    assert not results.complete
    assert "'example', which may not be the space launched last" in results.warnings[0]
    (tmp_path / "cells.parquet").unlink()
    with pytest.raises(InputError, match="manifest.json.*damaged.*Launch the space again"):
        load_results(tmp_path)


def test_the_space_launched_last_keeps_the_tables_though_it_ends_first(tmp_path):
    first, slow = finished(tmp_path)
    second, quick = Store(tmp_path), Manifest((cell("other"),), "quick", "other: text\n")
    second.write_manifest(quick)
    refresh(second, quick)

    first.update_manifest(slow)
    assert refresh(first, slow).complete
    assert (first.superseded_by(slow), second.superseded_by(quick)) == ("quick", None)
    assert stored_cells(tmp_path)["cell_id"].tolist() == ["other"]
    assert load_results(tmp_path).name == "quick"
    assert (tmp_path / "resolved_space.yaml").read_text() == "other: text\n"


def test_the_tables_cover_the_searches_of_every_part_of_a_space(tmp_path):
    whole = [cell(name, trials=3) for name in "ab"]
    begun = [replace(each, configs=each.configs[:1]) for each in whole]
    parts = [Store(tmp_path) for _ in whole]
    for store in parts:
        store.write_manifest(Manifest(tuple(begun), "search"))
    for store, own, seen in zip(
        parts, whole, [(whole[0], begun[1]), (begun[0], whole[1])], strict=True
    ):
        tune(store, own)
        store.write_shard([result(run_id) for run_id in own.configs[1].final_runs])
        refresh(store, Manifest(seen, "search"))
    assert stored_cells(tmp_path)["status"].tolist() == ["complete"] * 2


def test_the_files_that_a_space_names_are_kept_beside_it(tmp_path):
    store = Store(tmp_path / "out")
    store.write_manifest(Manifest((cell(),), files={"plugins/abc/mine.py": "# mine"}))
    assert (tmp_path / "out/plugins/abc/mine.py").read_text() == "# mine"
    with pytest.raises(InputError, match="outside plugins/"):
        store.write_manifest(Manifest((cell(),), files={"plugins/../../mine.py": ""}))
    assert not (tmp_path / "mine.py").exists()
