"""The end of a sweep on a cluster, and what a user is told when something is left running."""

import time

from plasticity_sweep.cluster import layout, targets
from plasticity_sweep.cluster.dashboard import Jobs
from plasticity_sweep.cluster.errors import ClusterError
from plasticity_sweep.cluster.target import Target
from plasticity_sweep.errors import InputError

_POLL_SECONDS = 1


def fetch(target: Target) -> None:
    transfer = target.transfer
    if target.has_storage() and not transfer.in_place:
        transfer.fetch()
        if (transfer.home / "runs.parquet").exists():
            print(f"Copied the results to {transfer.home}", flush=True)


def stop_job(target: Target, jobs: Jobs) -> bool:
    """Whether there was a job to stop. Returns once it has stored what it has."""
    job = jobs.latest(target.name)
    if job is None or not job.active:
        return False
    print(f"Stopping the job {job.id}, which first saves its work.", flush=True)
    jobs.stop(job.id)
    deadline = time.monotonic() + 2 * layout.STOP_SECONDS
    while jobs.info(job.id).active:
        if time.monotonic() > deadline:
            raise ClusterError(f"The job {job.id} does not stop.")
        time.sleep(_POLL_SECONDS)
    return True


def end_if_idle(target: Target) -> None:
    """A cluster that cannot say whether it is idle is left to its watchdog."""
    if not target.owns_cluster:
        targets.forget(target.name)
        return
    try:
        jobs = target.connect()
        others = jobs.active() if jobs else []
    except (ClusterError, InputError) as error:
        if target.billed():
            print(f"{error}\n{kept_up(target)}")
        return
    if others:
        print(f"The cluster stays up for its {len(others)} other job(s), and ends after them.")
    else:
        end(target)


def end(target: Target) -> None:
    remedy = f"It may still be running. End it with `plasticity-sweep down {target.name}`."
    try:
        target.end()
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"The cluster was being ended. {remedy}") from None
    except (ClusterError, InputError) as error:
        raise ClusterError(f"Could not end the cluster: {error}\n{remedy}") from None
    targets.forget(target.name)
    print("The cluster is down.", flush=True)


def still_running(target: Target, keep_up: bool) -> str:
    commands = {
        "status": "shows how far it is",
        "stop": "stops it, and keeps the finished runs",
        "down": "stops it, copies the results home and ends the cluster",
    }
    after = " It stays up after the sweep." if keep_up else " It ends itself after the sweep."
    if not target.owns_cluster:
        after = ""
        del commands["down"]
    return "\n".join(
        [
            f"The sweep goes on without this machine. {target.state()}.{after}",
            "  The same launch again reattaches, or fetches the results once it has ended.",
            *(
                f"  plasticity-sweep {verb} {target.name}  {text}."
                for verb, text in commands.items()
            ),
        ]
    )


def kept_up(target: Target) -> str:
    remedy = f" End it with `plasticity-sweep down {target.name}`." if target.owns_cluster else ""
    return f"{target.state()}.{remedy}"
