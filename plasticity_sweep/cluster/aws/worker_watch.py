"""Puts AWS's errors in the job's log, and ends a sweep whose workers will not come."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from plasticity_sweep.cluster.aws.worker_events import EventReader, WorkerEvent
from plasticity_sweep.cluster.errors import ClusterError
from plasticity_sweep.wording import duration, say

MOST_FAILED_SETUPS = 3
#: A cluster that trains is idle only for moments, between two packs.
SETTLED_SECONDS = 20
_POLL_SECONDS = 2
#: How the codes of the errors begin that no waiting mends. Any other is waited out.
_PERMANENT = (
    "AuthFailure",
    "Blocked",
    "Invalid",
    "OptInRequired",
    "PendingVerification",
    "UnauthorizedOperation",
    "UnsupportedOperation",
)


class WorkerWatch:
    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` is the autoscaler's."""
        self._types = config["available_node_types"]
        self._wait_seconds = 60 * config["metadata"]["wait_minutes"]
        #: The answer to the latest request, for each node type that was refused.
        self._refusals: dict[str, WorkerEvent] = {}
        self._failures: list[WorkerEvent] = []

    def note(self, event: WorkerEvent) -> None:
        if event.kind == "refused":
            last = self._refusals.get(event.node_type)
            if last is None or last.code != event.code:
                say(f"AWS refused {self._account_of(event)}")
            self._refusals[event.node_type] = event
        elif event.kind == "rented":
            self._refusals.pop(event.node_type, None)
        elif event.kind == "failed":
            say(f"A worker was lost before it joined. {self._account_of(event)}")
            self._failures.append(event)
        else:
            self._failures.clear()

    def reason_to_end(self, idle_seconds: float) -> str | None:
        """`idle_seconds` is the time since anything last ran on a worker."""
        if len(self._failures) >= MOST_FAILED_SETUPS:
            last = self._account_of(self._failures[-1])
            return f"{MOST_FAILED_SETUPS} workers in a row failed to start. The last was a {last}"
        lasting = {
            name for name, event in self._refusals.items() if event.code.startswith(_PERMANENT)
        }
        for name in sorted(lasting):
            if idle_seconds >= SETTLED_SECONDS and self._alternatives(name) <= lasting:
                return f"AWS will not start a worker. {self._account_of(self._refusals[name])}"
        if idle_seconds >= self._wait_seconds:
            lines = [f"No worker came in {duration(idle_seconds)}."]
            lines += [f"  {self._account_of(event)}" for event in self._refusals.values()]
            lines.append(
                "Try later, in another region or on demand, or raise metadata.wait_minutes."
            )
            return "\n".join(lines)
        return None

    def _alternatives(self, name: str) -> set[str]:
        """The node types that the autoscaler takes in turn, since they are of one size."""

        def size(entry: Mapping[str, Any]) -> list[float]:
            return [entry["resources"].get(resource, 0) for resource in ("CPU", "GPU")]

        wanted = size(self._types[name])
        return {n for n, e in self._types.items() if e["max_workers"] and size(e) == wanted}

    def _account_of(self, event: WorkerEvent) -> str:
        instance_type = self._types[event.node_type]["node_config"]["InstanceType"]
        return ": ".join(filter(None, [instance_type, event.code, event.message]))


@contextmanager
def watching(config: Mapping[str, Any], is_idle: Callable[[], bool]) -> Iterator[None]:
    """Stops the block as Ctrl-C would, so that packs checkpoint, and raises `ClusterError`."""
    watch, events, over = WorkerWatch(config), EventReader(), threading.Event()
    reason = None

    def poll() -> None:
        nonlocal reason
        last_work, told = time.monotonic(), False
        while not over.wait(_POLL_SECONDS):
            try:
                for event in events.read():
                    watch.note(event)
                idle = is_idle()
            except Exception as error:  # Whatever goes wrong, the watch must go on.
                if not told:
                    say(f"Could not look at the workers, and will keep trying: {error!r}")
                told = True
                continue
            if not idle:
                last_work = time.monotonic()
            if reason := watch.reason_to_end(time.monotonic() - last_work):
                os.kill(os.getpid(), signal.SIGINT)
                return

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield
    except KeyboardInterrupt:
        if reason:
            raise ClusterError(f"{reason}\nFinished runs are kept.") from None
        raise
    finally:
        over.set()
        thread.join()
