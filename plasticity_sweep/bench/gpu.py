"""The `steps` section on a GPU: large packs, eager and compiled, by the wall clock."""

from collections.abc import Iterable

import torch

from plasticity_sweep.bench import steps
from plasticity_sweep.bench.options import Options
from plasticity_sweep.bench.tables import Table


def run(options: Options) -> Iterable[Table]:
    if not torch.cuda.is_available():
        return [Table("GPU", [], notes=["Skipped: this machine has no CUDA device."])]
    return steps.run(options, "cuda")
