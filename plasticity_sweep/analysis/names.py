"""What the paper calls things, and the order in which it lists them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

ALGORITHMS = {
    "none": "No Intv.",
    "snr": "SNR",
    "cbp": "CBP",
    "redo": "ReDO",
    "l2": "L2 Reg.",
    "l2_init": "L2 Init",
    "shrink_perturb": "S&P",
    "layer_norm": "Layer Norm.",
    "l2_attention": "L2*",
    "snr_l2": "SNR+L2",
    "snr_l2_attention": "SNR+L2*",
    "weight_clipping": "Weight Clipping",
    "crelu": "CReLU",
    "spectral": "Spectral",
    "full_reset": "Full Reset",
    "upgd": "UPGD",
    "normalize_project": "Normalize-Project",
    "deep_fourier": "Deep Fourier",
    "swr": "SWR",
    "fire": "FIRE",
    "l2_er": "L2-ER",
    "hare_tortoise": "Hare & Tortoise",
    "boundary_shrink": "Boundary Shrink",
    "regrama": "ReGraMa",
    "gd": "GD",
    "gd_l2": "GD+L2",
    "gd_reset": "GD+Reset",
    "percentile_threshold": "Percentile Threshold",
    "fixed_threshold": "Fixed Threshold",
    "glm_tron": "GLM-Tron",
    "relu_tron": "ReLU-Tron",
    "relu_sgd": "ReLU SGD",
    "neuro_tron": "Neuro-Tron",
}
#: Each problem's name and its abbreviation.
PROBLEMS = {
    "permuted_mnist": ("Permuted MNIST", "PM"),
    "random_label_mnist": ("Random Label MNIST", "RM"),
    "random_label_cifar": ("Random Label CIFAR", "RC"),
    "continual_imagenet": ("Continual ImageNet", "CI"),
    "permuted_shakespeare": ("Permuted Shakespeare", "PS"),
    "continual_imagenet_vit": ("Continual ImageNet (ViT)", "CI-ViT"),
    "slowly_changing_regression": ("Slowly-Changing Regression", "SCR"),
    "online_permuted_mnist": ("Online Permuted MNIST", "OPM"),
    "five_plus_one_cifar": ("5+1 CIFAR", "5+1"),
    "warm_start": ("Warm Start", "WS"),
    "class_incremental": ("Class-Incremental", "CIL"),
    "adversarial_neuron": ("Adversarial Neuron", "AN"),
    "dead_neuron_test": ("Dead-Neuron Test", "DT"),
    "noisy_gate": ("Noisy Gate", "NG"),
    "poisoned_relu": ("Poisoned ReLU", "PR"),
    "filter_regression": ("Filter Regression", "FR"),
}
OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW", "muon": "Muon"}
BOUNDARY_MARK = "†"
BOUNDARY_NOTE = f"{BOUNDARY_MARK} must be told where tasks end."
_QUANTITIES = {
    "dead_fraction": "Dead units (share)",
    "dormant_fraction": "Dormant units (share)",
    "resets": "Resets per task",
    "test_accuracy": "Held-out accuracy",
    "test_loss": "Held-out loss",
    "final_test_accuracy": "Final held-out accuracy",
    "final_test_loss": "Final held-out loss",
    "last_epoch_loss": "Last-epoch loss",
    "last_epoch_accuracy": "Last-epoch accuracy",
}


def algorithm_label(name: str) -> str:
    """A combination's plus sign has spaces, which tells `snr+l2` from `snr_l2`."""
    return " + ".join(ALGORITHMS.get(member, member) for member in name.split("+"))


def problem_label(name: str, short: bool = False) -> str:
    return PROBLEMS.get(name, (name, name))[short]


def optimizer_label(name: str | None) -> str:
    return OPTIMIZERS.get(name, name) if name else ""


def quantity_label(name: str) -> str:
    """A curve column's or a metric's name on an axis or over a column."""
    return _QUANTITIES.get(name, name.replace("_", " ").capitalize())


def is_share(column: str) -> bool:
    """Whether a curve column lies between 0 and 1."""
    return column.endswith(("accuracy", "fraction"))


def in_order(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """The distinct names: the known ones in their order, then the others as they came."""
    distinct = dict.fromkeys(names)
    return list(dict.fromkeys([*(name for name in known if name in distinct), *distinct]))


def value_text(value: object, exact: bool = False) -> str:
    """A setting's value as one would write it in a search space.

    Unless `exact`, a number with more digits than anyone types, as from a search, is rounded.
    """
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if not isinstance(value, float):
        return str(value)
    faithful = (d for d in range(6, 18 if exact else 13) if float(f"{value:.{d}g}") == value)
    digits = next(faithful, 6)
    if value and not 1e-3 < abs(value) < 1e6:
        return re.sub(r"\.?0*e\+?(-?)0*", r"e\1", f"{value:.{digits - 1}e}")
    return f"{value:.{digits}g}"


def settings_text(values: Mapping[str, object], exact: bool = False) -> str:
    return ", ".join(f"{key}={value_text(value, exact)}" for key, value in values.items())


def number_text(number: float, decimals: int = 3, signed: bool = False) -> str:
    """Fixed decimals, but three digits and an exponent where they would hide the number."""
    if math.isnan(number):
        return "–"
    sign = "+" if signed else ""
    if number and not 10.0**-decimals <= abs(number) < 1e5:
        text = re.sub(r"e\+?(-?)0*", r"e\1", f"{number:{sign}.2e}")
    else:
        text = f"{number:{sign}.{decimals}f}"
    return re.sub("^-", "−", text)


def spread_text(mean: float, std: float, decimals: int = 3) -> str:
    """Such as `0.851 (0.002)`; the mean alone where one seed gives no deviation."""
    text = number_text(mean, decimals)
    if math.isnan(std):
        return text
    return f"{text} ({number_text(std, decimals) if 'e' in text else f'{std:.{decimals}f}'})"


def interval_text(low: float, high: float, decimals: int = 3) -> str:
    if math.isnan(low):
        return "–"
    # Rounding must not make it look like a point.
    while low < high and decimals < 8 and number_text(low, decimals) == number_text(high, decimals):
        decimals += 1
    return f"[{number_text(low, decimals)}, {number_text(high, decimals)}]"


def p_text(p: float) -> str:
    return "<0.001" if p < 0.001 else number_text(p)


def listed(items: Sequence[str], most: int = 6) -> str:
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return "; ".join([*items[:most], *more])


def slug(text: str) -> str:
    """A part of a file's name, or of a LaTeX label, whatever `text` holds."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:80] or "unnamed"
