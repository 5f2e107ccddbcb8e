"""Everything registered passes the checks that plug-ins must pass."""

import pytest

from plasticity_sweep.engine.algorithm import NetworkAlgorithm
from plasticity_sweep.plugins.checks import Checks
from plasticity_sweep.plugins.loading import all_components
from tests.plugins.small import small_subject
from tests.problems.conftest import generated  # noqa: F401

#: resnet18 is slow and has its own case, so its problems get a shallow network with batch norms.
SHALLOW = {"model": "cnn", "batch_norm": True, "width": 5, "depth": 1}


@pytest.mark.parametrize("component", all_components(), ids=lambda component: component.name)
def test_the_checks_pass(component, generated):  # noqa: F811
    settings = SHALLOW if getattr(component, "model", None) == "resnet18" else {}
    checks = Checks(small_subject(component, generated, **settings))
    faults = {title: check() for title, check in checks.by_title().items()}
    assert faults == dict.fromkeys(faults)
    if issubclass(component, NetworkAlgorithm):
        assert checks.has_an_effect() == (component.name != "none")
