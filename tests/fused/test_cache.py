"""Compiled kernels are kept between processes, and never wrongly.

These also fail if an upgrade moves one of the names in `numba_private`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest

import plasticity_sweep
from plasticity_sweep.kernels.cache import compiled
from tests.fused import doubling

PACKAGE = Path(plasticity_sweep.__file__).parent


def start(cache, **variables):
    environment = os.environ | {"PLASTICITY_CACHE": str(cache)} | variables
    command = [sys.executable, doubling.__file__]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def outcome(process):
    return process.communicate()[0].strip()


def test_numbas_private_names_stand_in_one_file():
    users = [file.name for file in PACKAGE.rglob("*.py") if b"numba.core" in file.read_bytes()]
    assert users == ["numba_private.py"]


def test_workers_that_start_together_compile_once(tmp_path):
    workers = [start(tmp_path) for _ in range(3)]
    assert sorted(map(outcome, workers)) == ["42.0 compiled", "42.0 loaded", "42.0 loaded"]


def test_code_is_known_by_its_text_and_not_its_path(tmp_path):
    cache, copy = tmp_path / "cache", tmp_path / "new place"
    shutil.copytree(PACKAGE, copy / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    assert outcome(start(cache)) == "42.0 compiled"
    assert outcome(start(cache, PYTHONPATH=str(copy))) == "42.0 loaded"
    with (copy / PACKAGE.name / "kernels" / "rules.py").open("a") as source:
        source.write("# An edit.\n")
    assert outcome(start(cache, PYTHONPATH=str(copy))) == "42.0 compiled"


def test_another_processor_gets_its_own_code(tmp_path):
    assert outcome(start(tmp_path)) == "42.0 compiled"
    assert outcome(start(tmp_path, NUMBA_CPU_NAME="generic")) == "42.0 compiled"


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Runs the kernel as a new process would, and returns whether it was compiled."""
    calls = []
    cfunc = numba.cfunc
    monkeypatch.setattr(numba, "cfunc", lambda *args, **kw: calls.append(1) or cfunc(*args, **kw))
    monkeypatch.setenv("PLASTICITY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def run():
        calls.clear()
        number = doubling.Number(value=np.array([21.0]))
        compiled.__wrapped__(doubling.double, number.value.dtype)(number)
        assert number.value[0] == 42
        return bool(calls)

    return run


@pytest.mark.parametrize("kept", [0, 500])
def test_a_damaged_file_is_replaced(compiles, tmp_path, kept):
    assert compiles()
    (file,) = (path for path in (tmp_path / "cache" / "kernels").iterdir() if not path.suffix)
    file.write_bytes(file.read_bytes()[:kept])
    assert [compiles(), compiles()] == [True, False]


def test_a_temporary_folder_stands_in_while_it_is_private(compiles, tmp_path):
    (tmp_path / "cache").write_text("Not a folder.")
    assert [compiles(), compiles()] == [True, False]
    (folder,) = tmp_path.glob("plasticity_sweep-kernels-*")
    folder.chmod(0o777)
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("value", [np.ones(1, np.float32), np.ones(1, np.int64), np.ones(4)[::2]])
def test_an_array_that_a_kernel_would_misread_is_refused(value):
    with pytest.raises(TypeError):
        compiled(doubling.double, np.dtype(np.float64))(doubling.Number(value=value))
