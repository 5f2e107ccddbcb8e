"""How a launch runs, and what it keeps. None of it enters a run's id."""

import re

from plasticity_sweep.errors import SettingError
from plasticity_sweep.settings import Settings, setting


class Options(Settings):
    """Each of these is a flag of `launch` and a keyword of `run_sweep`."""

    step: str = setting(
        "auto", "Force the fused CPU step or the torch step", choices=("auto", "fused", "torch")
    )
    compile: bool | None = setting(
        None, "Compile the torch step (default: on a GPU, where that repays its time)"
    )
    cpus: int | None = setting(
        None, "Cores that a local launch uses (default: all, at most one per GB)", at_least=1
    )
    gpus_per_pack: float | None = setting(
        None,
        "Share of a GPU for every pack; 0 trains on CPUs (default: whatever is cheapest)",
        at_least=0,
        at_most=1,
    )
    checkpoint_seconds: float = setting(180, "Seconds between a pack's checkpoints", at_least=0)
    dashboard: bool = setting(True, "Start the dashboard with a local Ray")
    tensorboard: bool = setting(False, "Write live curves under tensorboard/ in --out")
    save_weights: bool = setting(False, "Keep the weights of the final runs")
    in_process: bool = setting(False, "Train a pack at a time without Ray, so breakpoint() works")
    shard: str | None = setting(None, "Run the I-th of N parts of the space, counted from 0")

    @property
    def part(self) -> tuple[int, int] | None:
        """`shard` as numbers."""
        if self.shard is None:
            return None
        match = re.fullmatch(r"\s*(-?\d{1,9})\s*/\s*(\d{1,9})\s*", self.shard)
        if not match or not int(match[2]):
            raise SettingError("shard", f"'{self.shard}' is not allowed. Give I/N, such as 0/4.")
        index, count = int(match[1]), int(match[2])
        if not 0 <= index < count:
            reason = f"there is no part {index} of {count}. Parts count from 0 to {count - 1}."
            raise SettingError("shard", reason)
        return index, count

    def validate(self) -> None:
        _ = self.part
        if self.step == "fused" and self.gpus_per_pack:
            raise SettingError("step", "the fused step runs on CPUs. Leave out --gpus-per-pack.")
        if self.gpus_per_pack and self.gpus_per_pack < 0.01:
            raise SettingError("gpus_per_pack", "the share is too small. Give 0.01 or more.")
