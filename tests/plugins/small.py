from plasticity_sweep.plugins.subjects import subjects_for
from tests.problems.conftest import SMALL

_SOON = {"first_threshold": 4, "floor": 4}
#: Small sizes, and values under which an algorithm acts within a few steps.
_SETTINGS = SMALL | {
    "mlp": {"width": 5},
    "cnn": {"width": 5, "channels": 2},
    "decoder": {"width": 4, "feed_forward": 5},
    "vit": {"width": 6, "depth": 1, "feed_forward": 5, "patch": 16},
    "resnet18": {"channels": 1},
    "cbp": {"rate": 0.05, "maturity": 2},
    "snr": _SOON,
    "snr_l2": _SOON,
    "snr_l2_attention": {"first_threshold": 1},
    "weight_clipping": {"kappa": 0.5},
    "swr": {"threshold": 0.1},
    "regrama": {"tau": 0.5},
    "l2_er": {"examples": 6},
}


def small_subject(component, data_folder, **settings):
    """The first set-up in which a built-in is checked."""
    return subjects_for(component, _SETTINGS.get(component.name, {}) | settings, data_folder)[0]
