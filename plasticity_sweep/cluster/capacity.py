"""What a cluster has or can start, as a job on its head can find out."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml

from plasticity_sweep.sweep import ray_private
from plasticity_sweep.sweep.hardware import NodeType
from plasticity_sweep.sweep.probes import live_nodes
from plasticity_sweep.wording import counted, say

#: Enough for a lab's machines to install their packages on their first use.
JOIN_SECONDS = 900
_CONFIG_FLAG = "--autoscaling-config="
_KUBERNETES_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def autoscaler_config() -> dict[str, Any] | None:
    return _launcher_config() or _kuberay_config()


def is_rented(config: Mapping[str, Any] | None) -> bool:
    """Whether a launch started this cluster on AWS, and so has described its fleet."""
    return config is not None and "node_types" in config.get("metadata", {})


def node_types(config: Mapping[str, Any] | None) -> list[NodeType] | None:
    """None if the cluster does not grow, so that its live nodes are all there is."""
    if config is None:
        return None
    if is_rented(config):
        return [NodeType(**node) for node in config["metadata"]["node_types"]]
    if config["provider"]["type"] != "local":
        return _declared_node_types(config)
    (machines,) = config["available_node_types"].values()
    _wait_for(1 + machines["min_workers"], config["cluster_name"])
    return None


def is_idle() -> bool:
    """Whether no pack holds a core or a share of a GPU."""
    total, free = ray.cluster_resources(), ray.available_resources()
    return all(free.get(resource, 0) >= total.get(resource, 0) for resource in ("CPU", "GPU"))


def _declared_node_types(config: Mapping[str, Any]) -> list[NodeType]:
    return [
        NodeType(
            name,
            entry["resources"].get("CPU", 0),
            entry["resources"].get("GPU", 0),
            min(entry["max_workers"], config["max_workers"]) + (name == config["head_node_type"]),
        )
        for name, entry in config["available_node_types"].items()
    ]


def _launcher_config() -> dict[str, Any] | None:
    """The file that this head's autoscaler reads. One that merely lies about may be stale."""
    for process in psutil.process_iter(["cmdline", "uids"]):
        words, users = process.info["cmdline"] or [], process.info["uids"]
        if users and users.real == os.getuid() and any(w.endswith("monitor.py") for w in words):
            for word in words:
                if word.startswith(_CONFIG_FLAG):
                    path = Path(word.removeprefix(_CONFIG_FLAG)).expanduser()
                    return yaml.safe_load(path.read_text())
    return None


def _kuberay_config() -> dict[str, Any] | None:
    name = os.environ.get("RAY_CLUSTER_NAME")
    if not name or not _KUBERNETES_NAMESPACE.exists():
        return None
    try:
        return ray_private.kuberay_config(name, _KUBERNETES_NAMESPACE.read_text().strip())
    except OSError:
        # Only the head of an autoscaling RayCluster is allowed to read its description.
        return None


def _wait_for(count: int, cluster: str) -> None:
    """Packs are sized for all machines, and ask for GPUs even if only the last to join has one."""
    deadline = time.monotonic() + JOIN_SECONDS
    log = ray_private.logs_folder() / "monitor.out"
    reported = None
    while (missing := count - len(live_nodes())) > 0:
        # The autoscaler tries each of a lab's machines only once.
        failed = ray_private.failed_lab_machines(cluster)
        if len(failed) >= missing or time.monotonic() > deadline:
            say(f"Going on without {counted(missing, 'machine')}. On the head, {log} tells why.")
            return
        if missing != reported:
            say(f"Waiting for {counted(missing, 'machine')} to join.")
            reported = missing
        time.sleep(2)
