"""A launch on a cluster: plan, ask, start or reuse, submit or reattach, follow, fetch, end."""

import argparse
import json
import tempfile
import time
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from plasticity_sweep import cli
from plasticity_sweep.cluster import ending, targets
from plasticity_sweep.cluster.dashboard import Job, Jobs
from plasticity_sweep.cluster.errors import ClusterError, reported
from plasticity_sweep.cluster.follow import announce_dashboard, follow, live_curves
from plasticity_sweep.cluster.handover import entry_point, new_ticket, sweep_file
from plasticity_sweep.cluster.options import ClusterOptions
from plasticity_sweep.cluster.ray_up import copy_package
from plasticity_sweep.cluster.target import Target
from plasticity_sweep.errors import InputError
from plasticity_sweep.results import Storage, Store
from plasticity_sweep.results.schema import digest
from plasticity_sweep.sweep.consent import agree
from plasticity_sweep.sweep.display import show_plan
from plasticity_sweep.sweep.outcome import conclude
from plasticity_sweep.sweep.plan import Plan, make_plan
from plasticity_sweep.sweep.request import Sweep
from plasticity_sweep.sweep.staging import staged_location
from plasticity_sweep.wording import duration, say


@reported
def run_remotely(sweep: Sweep, arguments: argparse.Namespace, options: ClusterOptions) -> int:
    target = targets.open_target(options, arguments.out, sweep.space.name, arguments.dry_run)
    with closing(target):
        launch = _RemoteSweep(target, replace(sweep, out=target.transfer.readable), options)
        if arguments.dry_run:
            return launch.rehearse()
        return launch.run(arguments.yes)


class _RemoteSweep:
    def __init__(self, target: Target, sweep: Sweep, options: ClusterOptions) -> None:
        self._target = target
        self._sweep = sweep
        self._options = options

    def plan(self) -> Plan:
        nodes = self._target.node_types(self._sweep.options)
        if self._target.has_storage():
            return make_plan(self._sweep, nodes)
        with tempfile.TemporaryDirectory() as nothing_stored:
            return make_plan(replace(self._sweep, out=nothing_stored), nodes)

    def show(self, plan: Plan) -> None:
        show_plan(plan)
        transfer, hours = self._target.transfer, self._hours(plan)
        copied = "" if transfer.in_place else f", copied to {transfer.home}"
        say("\n".join([*self._target.describe(hours), f"Results go to {transfer.out}{copied}."]))
        deadline = (
            self._deadline() if self._target.deadline else hours and time.time() + 3600 * hours
        )
        if deadline and plan.seconds > deadline - time.time():
            say(
                f"Warning: the sweep may take {duration(plan.seconds)}, and will be stopped after "
                f"{duration(deadline - time.time())}. Launch again then to resume, or give a new "
                "cluster more --max-hours."
            )

    def rehearse(self) -> int:
        self.show(self.plan())
        try:
            self._target.check()
        except (InputError, ClusterError) as error:
            say(f"Warning: a launch would be refused. {error}")
        return cli.COMPLETE

    def run(self, yes: bool) -> int:
        target = self._target
        with targets.exclusive(target):
            # The job is looked up before the plan is made, or it could finish unseen between them.
            jobs = target.connect()
            job = jobs.latest(target.name) if jobs else None
            target.transfer.refresh()
            plan = self.plan()
            self.show(plan)
            if jobs and job and job.active:
                self._reattach(job)
                reattached = True
            else:
                question = None
                if not jobs and not plan.finished:
                    target.check()
                    question = target.question(self._hours(plan))
                agreed = agree(self._sweep, plan, yes, question)
                if agreed is None:
                    return cli.INCOMPLETE
                # Only downloaded data tells which runs are stored.
                downloaded, self._sweep = agreed is not self._sweep, agreed
                if (self.plan() if downloaded else plan).finished:
                    return self._fetch_finished(is_up=jobs is not None)
                jobs, job = self._submit(jobs is not None, self._hours(plan))
                reattached = False
        return self._attend(jobs, job, reattached)

    def _reattach(self, job: Job) -> None:
        name = self._target.name
        if job.metadata["request"] != self._request():
            raise InputError(
                f"Another space, or other cells of it, is being swept into "
                f"{self._target.transfer.out}. Wait for it, give another --out, or stop it with "
                f"`plasticity-sweep stop {name}`."
            )
        targets.remember(self._target)
        self._target.claim(self._options.keep_up, new_job=False)
        say(f"Reattaching to the job {job.id}, which keeps its time limit.")

    def _fetch_finished(self, is_up: bool) -> int:
        say("Nothing is left to run.")
        if not self._options.keep_up:
            if is_up:
                ending.end_if_idle(self._target)
            elif not self._target.billed():
                targets.forget(self._target.name)
        if self._sweep.out == str(self._target.transfer.home):
            # The tables are written at home, where a later copy would replace them.
            ending.fetch(self._target)
            return conclude(self._sweep)
        status = conclude(self._sweep)
        ending.fetch(self._target)
        return status

    def _submit(self, is_up: bool, hours: float | None) -> tuple[Jobs, Job]:
        target = self._target
        if not is_up:
            target.prepare()
        # A folder that cannot take the results should not come to light after the bill.
        for folder in (str(target.transfer.home), target.transfer.readable):
            Store(folder).create()
        targets.remember(target)
        ticket = new_ticket()
        sweep = json.dumps(self._with_data_sent().to_json())
        Storage(target.transfer.readable).write(sweep_file(ticket), sweep.encode())
        target.transfer.publish()
        # While the data was sent, an idle cluster may have ended or another launch's have started.
        if jobs := target.connect():
            say("Using the cluster that is up.")
            return jobs, self._send_job(jobs, ticket)
        if is_up:
            raise ClusterError("The cluster ended while the data was sent. Launch again.")
        try:
            say("Starting the cluster, which takes some minutes.")
            target.start(hours)
            if not (jobs := target.connect()):
                raise ClusterError("Ray ended on the head just after it started.")
            return jobs, self._send_job(jobs, ticket)
        except BaseException:
            say("The start did not succeed. Ending whatever it started.")
            ending.end(target)
            raise

    def _with_data_sent(self) -> Sweep:
        """The sweep as the nodes see it."""
        transfer, data = self._target.transfer, dict(self._sweep.data)
        needed = {cell.problem.data_request() for cell in self._sweep.cells}
        for request, prepared in self._sweep.data.items():
            location = staged_location(transfer.out, prepared.fingerprint)
            if request in needed:
                say(f"Sending the data {prepared.name}, unless it is there already.")
                transfer.send(Path(prepared.location), location)
            data[request] = replace(prepared, location=location)
        return replace(self._sweep, out=transfer.out, data=data)

    def _send_job(self, jobs: Jobs, ticket: str) -> Job:
        target, deadline = self._target, self._deadline()
        target.claim(self._options.keep_up, new_job=True)
        command = entry_point(target.transfer.out, ticket, deadline, target.owns_cluster)
        metadata = {"ticket": ticket, "request": self._request()}
        with tempfile.TemporaryDirectory() as folder:
            job = jobs.submit(target.name, copy_package(Path(folder)), command, metadata)
        limit = f" It is stopped on {time.ctime(deadline)} at the latest." if deadline else ""
        say(f"Submitted the job {job.id}.{limit}")
        return job

    def _attend(self, jobs: Jobs, job: Job, reattached: bool) -> int:
        target = self._target
        hint = ending.still_running(target, self._options.keep_up)
        if self._options.detach:
            say(hint)
            return cli.COMPLETE
        try:
            announce_dashboard(target, jobs, job.id)
            with live_curves(target.transfer) if self._sweep.options.tensorboard else nullcontext():
                status = follow(target, jobs, job, reattached)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(hint) from None
        except ClusterError as error:
            raise ClusterError(f"{error}\n{hint}") from None
        # The results outlive the cluster, so the bill need not wait for the download.
        try:
            if not self._options.keep_up:
                with targets.exclusive(target):
                    ending.end_if_idle(target)
        finally:
            ending.fetch(target)
        if self._options.keep_up:
            say(ending.kept_up(target))
        return status

    def _hours(self, plan: Plan) -> float | None:
        return self._target.time_limit(self._options, plan.seconds)

    def _deadline(self) -> float | None:
        """Of a job that starts now on a live cluster, in seconds since the epoch."""
        hours = self._options.max_hours
        limits = [self._target.deadline, hours and time.time() + 3600 * hours]
        return min(filter(None, limits), default=None)

    def _request(self) -> str:
        """What tells the same command from another one with the same --out."""
        stored = self._sweep.to_json()
        return digest(json.dumps([stored["space"], stored["cells"]], sort_keys=True))
