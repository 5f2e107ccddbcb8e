import json
import runpy
import shutil
import sys

import pytest

from plasticity_sweep import listing, run_sweep
from plasticity_sweep.errors import InputError
from plasticity_sweep.plugins.loading import Plugin, activate
from plasticity_sweep.registry import registered, unregister
from plasticity_sweep.space import Space, load_space
from tests.plugins.examples import EXAMPLES, edit, place


def run_ids(space):
    return {c.label: c.run_ids(c.configurations[0], "final", None) for c in space.cells}


@pytest.mark.parametrize(
    ("file", "word"),
    [("patience.py", "/patience"), ("residual.py", "=residual"), ("teachers.py", "teachers")],
)
def test_an_edit_changes_the_ids_of_its_own_runs_only(folder, file, word):
    before = run_ids(load_space(folder / "together.yaml"))
    edit(folder / file, f"# {file}", "# edited")
    after = run_ids(load_space(folder / "together.yaml"))
    assert len(before) == 4
    for label in before:
        assert (before[label] != after[label]) == (word in label)


def test_ids_survive_a_move_and_windows_line_ends(folder, tmp_path):
    before = run_ids(load_space(folder / "together.yaml"))
    moved = folder.rename(tmp_path / "moved")
    (moved / "patience.py").write_text(EXAMPLES["patience.py"], "utf-8-sig", newline="\r\n")
    assert run_ids(load_space(moved / "together.yaml")) == before


def test_a_space_is_rebuilt_without_its_files(folder):
    space = load_space(folder / "together.yaml")
    (folder / "together.yaml").write_text(space.to_yaml())
    assert load_space(folder / "together.yaml") == space
    stored, before = json.dumps(space.to_json()), run_ids(space)
    shutil.rmtree(folder)
    activate([])
    assert run_ids(Space.from_json(json.loads(stored))) == before


def test_a_space_sees_only_its_own_plugins(folder):
    load_space(folder / "together.yaml")
    with pytest.raises(InputError, match="'teachers' is not a known problem"):
        load_space(folder / "mine.yaml", ["problems=[teachers]"])


@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("import torch\n", "import torhc\n", "torhc", "No module named 'torhc'"),
        ("return due", "return due +", "due +", "invalid syntax"),
        ("import torch\n", "raise SystemExit(3)\n", "SystemExit", "SystemExit: 3"),
        ('name = "patience"', 'name = "snr"', "@register", "'snr' is in use"),
        ('    name = "patience"\n', "", "@register", "needs a `name`"),
        ("patience: int", "patience: list", "@register", "must be a bool, int, float or str"),
        ("Silence)]\n", "Silence)]\n1 / 0\n", "1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_failed_import_names_its_line_and_leaves_nothing(folder, old, new, line, reason):
    before = registered("algorithm")
    edit(folder / "patience.py", old, new)
    with pytest.raises(InputError) as caught:
        load_space(folder / "mine.yaml")
    assert str(caught.value).startswith(place(folder / "patience.py", line))
    assert reason in str(caught.value)
    assert registered("algorithm") == before


def test_a_setting_that_would_hide_the_learning_rate_is_refused(folder):
    edit(folder / "patience.py", "needs_units = True", "lr: float = 0.1")
    with pytest.raises(InputError, match="it has a setting `lr`"):
        load_space(folder / "mine.yaml")


def test_a_file_that_registers_nothing_is_refused(folder):
    edit(folder / "patience.py", "@register\n", "")
    with pytest.raises(InputError, match=r"patience\.py: registers nothing"):
        load_space(folder / "mine.yaml")


@pytest.fixture
def installed(folder, monkeypatch):
    """Makes patience.py the module of an installed package."""
    metadata = folder / "my_rules-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-rules\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[plasticity_sweep.plugins]\nmine = patience\n")
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("patience", None)


@pytest.mark.usefixtures("installed")
def test_an_entry_point_travels_only_with_spaces_that_use_it(folder):
    assert load_space("quick").plugins == ()
    space = load_space("quick", ["algorithms=[patience]"])
    assert space.plugins == (Plugin.read(folder / "patience.py"),)
    assert load_space(folder / "mine.yaml").plugins == space.plugins


@pytest.mark.usefixtures("installed")
def test_a_file_that_was_imported_already_still_gets_its_hash(folder):
    __import__("patience")
    assert not registered("algorithm")["patience"].source_hash
    (plugin,) = load_space(folder / "mine.yaml").plugins
    assert registered("algorithm")["patience"].source_hash == plugin.digest


@pytest.mark.parametrize("imported_first", [True, False])
def test_a_file_may_be_both_imported_and_loaded(folder, monkeypatch, imported_first):
    monkeypatch.syspath_prepend(folder)
    plugin = Plugin.read(folder / "patience.py")
    if not imported_first:
        activate([plugin])
    module = __import__("patience")
    try:
        activate([plugin])
        assert registered("algorithm")["patience"].source_hash == plugin.digest
        activate([])
        assert registered("algorithm")["patience"] is module.Patience
    finally:
        del sys.modules["patience"]


def test_two_versions_of_a_file_cannot_both_be_loaded(folder):
    first = Plugin.read(folder / "patience.py")
    edit(folder / "patience.py", "# patience.py", "# edited")
    with pytest.raises(InputError, match="'patience' is in use"):
        activate([first, Plugin.read(folder / "patience.py")])


@pytest.mark.usefixtures("installed")
def test_a_named_file_stands_in_for_its_installed_version(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*-info"))
    edit(copy / "patience.py", "# patience.py", "# edited")
    (plugin,) = load_space(copy / "mine.yaml").plugins
    assert registered("algorithm")["patience"].source_hash == plugin.digest
    assert plugin.digest != Plugin.read(folder / "patience.py").digest


@pytest.mark.parametrize("text", [None, "import absent_library", "def broken(", "exit()", ""])
@pytest.mark.usefixtures("installed")
def test_a_broken_installed_plugin_breaks_only_what_names_it(folder, text, capsys):
    (folder / "patience.py").unlink()
    if text is not None:
        (folder / "patience.py").write_text(text)
    assert load_space("quick").cells
    with pytest.raises(InputError, match="not a known algorithm.* 'mine' is broken: .*patience"):
        load_space("quick", ["algorithms=[patience]"])
    with pytest.raises(InputError) as caught:
        load_space("quick", ["seeds.final=0"])
    assert "mine" not in str(caught.value)
    assert listing.main(["snr"]) == 0
    assert "'mine' is broken" in capsys.readouterr().err


@pytest.mark.parametrize("module", ["__main__", "imported"])
def test_a_class_that_no_plugin_registered_loads_but_is_not_launched(folder, module):
    runpy.run_path(str(folder / "patience.py"), run_name=module)
    try:
        assert load_space("quick", ["algorithms=[patience]"]).cells[0].configurations
        with pytest.raises(InputError, match="name it under `plugins`"):
            run_sweep("quick", ["algorithms=[patience]"], out=folder / "out", dry_run=True)
    finally:
        unregister(registered("algorithm")["patience"])


def test_list_shows_a_plugins_settings(folder, capsys):
    assert listing.main(["patience", "--plugin", str(folder / "patience.py")]) == 0
    shown = capsys.readouterr().out
    assert "[plug-in]" in shown
    assert "patience  10  Silent steps before a reset" in shown
