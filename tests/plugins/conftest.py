import pytest

from plasticity_sweep.plugins.loading import activate, all_components
from plasticity_sweep.registry import unregister
from tests.plugins.examples import write_examples


@pytest.fixture(autouse=True)
def no_plugins_left():
    activate([])
    before = set(all_components())
    yield
    activate([])
    for imported in set(all_components()) - before:
        unregister(imported)


@pytest.fixture
def folder(tmp_path):
    return write_examples(tmp_path.resolve() / "my plug-ins")
