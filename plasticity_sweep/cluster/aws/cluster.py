"""A cluster that is rented for one sweep, and ends with it."""

import math
import secrets
import time
from collections import Counter
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from plasticity_sweep.cluster import layout, ray_up
from plasticity_sweep.cluster.aws import boot, network
from plasticity_sweep.cluster.aws.access import Access
from plasticity_sweep.cluster.aws.account import Account, CredentialsError
from plasticity_sweep.cluster.aws.credentials import lent_credentials
from plasticity_sweep.cluster.aws.fleet import Fleet
from plasticity_sweep.cluster.aws.instances import DEADLINE_TAG, OUT_TAG, Instance, Instances
from plasticity_sweep.cluster.aws.nodes import NodeGroup, node_groups
from plasticity_sweep.cluster.files import ClusterFile
from plasticity_sweep.cluster.names import PREFIX, default_home, sweep_name
from plasticity_sweep.cluster.options import LONGEST_HOURS, ClusterOptions
from plasticity_sweep.cluster.ssh_cluster import Head, SshCluster
from plasticity_sweep.cluster.target import state_folder
from plasticity_sweep.cluster.transfer import Direct
from plasticity_sweep.errors import InputError
from plasticity_sweep.sweep.hardware import NodeType
from plasticity_sweep.sweep.options import Options

_UNKNOWN_ACCOUNT = "ACCOUNT"
_PROVIDER = "plasticity_sweep.cluster.aws.provider.ReportingProvider"
#: Ray adds these only for a provider of its own.
_RAYS_AWS_DEFAULTS: dict[str, Any] = {
    "cluster_synced_files": [],
    "idle_timeout_minutes": 5,
    "upscaling_speed": 1.0,
}
_WAIT_MINUTES = 60
# The default time limit allows for a rough estimate, and for the wait for workers.
_ESTIMATE_MARGIN = 2
_SPARE_HOURS = 2
_KEPT_UP_HOURS = 24


class AwsCluster(SshCluster):
    def __init__(
        self, file: ClusterFile, out: str | None, space: str, home: Path | None, dry_run: bool
    ) -> None:
        """A dry run goes on without credentials, as far as it can."""
        super().__init__(file)
        if out and not out.startswith("s3://"):
            raise InputError(
                f"--out: rented machines do not share {out}. Give s3://BUCKET/FOLDER, or leave "
                "--out out for a private bucket. --copy-to names the folder on this machine."
            )
        #: The file's settings, to which `check` adds the image and `prepare` the access.
        self._config = file.editable()
        self._groups = node_groups(file, self._config)
        network.listed_sources(file)
        self._region = file.get("provider.region")
        self._no_credentials: CredentialsError | None = None
        try:
            self.account = Account.of_caller(self._region)
        except CredentialsError as error:
            if not dry_run:
                raise
            self._no_credentials = error
            self.account = Account(_UNKNOWN_ACCOUNT, "aws", self._region)
        out = out or f"s3://{self.account.default_bucket}/{space}"
        self._bucket = urlsplit(out).netloc
        if not self._bucket:
            raise InputError(f"--out: {out} names no bucket. Give s3://BUCKET/FOLDER.")
        self.name = sweep_name(out)
        self.transfer = Direct(out, home or default_home(out))
        self.instances = Instances(self._region, self.name)
        self._expects_head = False

    def record(self) -> dict[str, Any]:
        return super().record() | {"out": self.transfer.out, "account": self.account.number}

    def node_types(self, options: Options) -> list[NodeType]:
        return self._fleet.node_types()

    def time_limit(self, options: ClusterOptions, estimated_seconds: float) -> float:
        planned = math.ceil(_ESTIMATE_MARGIN * estimated_seconds / 3600 + _SPARE_HOURS)
        least = _KEPT_UP_HOURS if options.keep_up else 0
        return options.max_hours or min(max(planned, least), LONGEST_HOURS)

    def describe(self, hours: float | None) -> list[str]:
        lines = [
            f"Cluster: {self.name} in {self._region}: {self._fleet}",
            f"Cost: at most ${self._fleet.hourly_ceiling:.2f} an hour, S3 and traffic aside. A new "
            f"cluster ends with the sweep, or after {self._limits(hours)}.",
        ]
        if self._no_credentials:
            lines.append(f"{self._no_credentials} Until then, the hardware is a guess.")
        return lines if self._fleet.is_barred else lines + self._fleet.shortfalls

    def check(self) -> None:
        if self._no_credentials:
            return
        if self._fleet.is_barred:
            raise InputError("\n".join(self._fleet.shortfalls))
        for group in self._groups:
            group.resolve_image()
        requests = [group.request for group in self._groups]
        network.find_subnet(self.file, requests)
        self._access(requests).check()

    def question(self, hours: float | None) -> str:
        hourly = self._fleet.hourly_ceiling
        return f"Rent this cluster, at up to ${hourly:.2f} an hour, for {self._limits(hours)}?"

    def has_storage(self) -> bool:
        if self._no_credentials:
            return False
        exists = self.account.has_bucket(self._bucket)
        if not exists and self._bucket != self.account.default_bucket:
            raise InputError(
                f"--out: the bucket {self._bucket} does not exist. Create it, or leave --out out."
            )
        return exists

    def prepare(self) -> None:
        for node in self.instances.billed():
            age = time.time() - node.described["LaunchTime"].timestamp()
            if node.is_head and not node.is_ready and age < boot.SETUP_SECONDS:
                raise InputError(
                    f"Another launch is still starting {self.name}. Try again in some minutes, or "
                    "end it with `plasticity-sweep down` and this launch's --cluster and --out."
                )
        if not self.has_storage():
            self.account.create_default_bucket()
            print(f"Created the private bucket {self._bucket}.")
        requests = [group.request for group in self._groups]
        subnet = network.find_subnet(self.file, requests)
        if "SecurityGroupIds" not in requests[0]:
            sources = network.ssh_sources(self.file)
            group_id = network.prepare_group(self._region, subnet["VpcId"], self.name, sources)
            for request in requests:
                request["SecurityGroupIds"] = [group_id]
        self._access(requests).grant()
        head = self._armed(deepcopy(self._config), deadline=0)[0]
        head.rehearse(subnet["SubnetId"])

    def find_head(self) -> Head | None:
        head = self.instances.ready_head(self._expects_head)
        self._expects_head = head is not None
        if head is None:
            return None
        self.deadline = int(head.tag(DEADLINE_TAG))
        for group in head.described.get("SecurityGroups", ()):
            if group["GroupName"] == self.name:
                # This machine may have moved to another network since the start.
                network.admit(self._region, group["GroupId"], network.ssh_sources(self.file))
        private = self.file.get("provider.use_internal_ips")
        address = head.described.get("PrivateIpAddress" if private else "PublicIpAddress", "")
        return Head.probe(self.ssh(head.id, address, self._key_of(head)))

    def launch_config(self, deadline: int) -> dict[str, Any]:
        """What Ray's launcher gets, once the cluster is checked and prepared."""
        config = deepcopy(_RAYS_AWS_DEFAULTS | self._config)
        self._armed(config, deadline)
        config["metadata"] = {
            **self.file.get("metadata", {}),
            "wait_minutes": self.file.get("metadata.wait_minutes", _WAIT_MINUTES),
        }
        self._fleet.limit(config)
        config["provider"] |= {
            "type": "external",
            "module": _PROVIDER,
            "cache_stopped_nodes": False,
        }
        config["provider"].setdefault("key_pair", {"key_name": self._key_name()})
        variables = {
            # The autoscaler imports the provider from there.
            "head_start_ray_commands": f"PYTHONPATH={layout.SETUP}${{PYTHONPATH:+:$PYTHONPATH}}",
            "worker_start_ray_commands": f"PLASTICITY_CHECKPOINT_REQUEST={boot.NOTICE_FILE}",
        }
        for key, variable in variables.items():
            config[key] = [f"export {variable}; {command}" for command in config[key]]
        return config

    def start(self, hours: float | None) -> None:
        assert hours, "a rented cluster always has a time limit"
        # What a dead head or a killed launch has left.
        self.instances.terminate()
        deadline = int(time.time() + 3600 * hours)
        watchdog = ["--deadline", str(deadline), "--aws", self._region, self.name]
        watchdog += ["--out", self.transfer.out]
        log = state_folder() / f"{self.name}.log"
        with lent_credentials() as variables:
            ray_up.start_head(self.launch_config(deadline), self.name, watchdog, log, variables)
        self._expects_head = True

    def state(self) -> str:
        end = f", until {time.ctime(self.deadline)} at the latest" if self.deadline else ""
        hourly = self._fleet.hourly_ceiling
        return f"{self.name} is billing up to ${hourly:.2f} an hour in {self._region}{end}"

    def billed(self) -> str:
        counts = Counter(node.described["InstanceType"] for node in self.instances.billed())
        return ", ".join(f"{count} {kind}" for kind, count in counts.items())

    def neighbours(self) -> list[str]:
        outs = {node.tag(OUT_TAG) for node in Instances(self._region, f"{PREFIX}-*").billed()}
        return sorted(out for out in outs if out and sweep_name(out) != self.name)

    def end(self) -> None:
        self.close()
        self._expects_head = False
        self.instances.terminate()

    @cached_property
    def _fleet(self) -> Fleet:
        return Fleet(self._groups, self._config["max_workers"], ask_aws=not self._no_credentials)

    def _limits(self, hours: float | None) -> str:
        assert hours, "a rented cluster always has a time limit"
        total = self._fleet.hourly_ceiling * (hours + boot.GRACE_SECONDS / 3600)
        return f"{hours:g} h and ${total:,.2f} at most"

    def _access(self, requests: list[dict[str, Any]]) -> Access:
        return Access(self.file, self.account, self._bucket, requests[0], requests[1:])

    def _armed(self, config: dict[str, Any], deadline: int) -> list[NodeGroup]:
        groups = node_groups(self.file, config)
        for group in groups:
            group.arm(self.name, deadline, self.transfer.out)
        return groups

    def _key_name(self) -> str:
        """Ray trusts any pair whose name a local file has, so the name must be this key's alone."""
        stem = f"plasticity-sweep-{self.account.number}-{self._region}"
        saved = sorted(path.stem for path in Path("~/.ssh").expanduser().glob(f"{stem}-*.pem"))
        return saved[0] if saved else f"{stem}-{secrets.token_hex(6)}"

    def _key_of(self, head: Instance) -> str:
        """Where Ray's launcher saves the key of a pair that it creates."""
        key = Path(f"~/.ssh/{head.described.get('KeyName')}.pem").expanduser()
        if not key.exists() and not self.file.get("auth.ssh_private_key"):
            raise InputError(
                f"The cluster {self.name} is up, but its key {key} is not on this machine. Copy it "
                "from the launching machine, or end the cluster with `plasticity-sweep down`."
            )
        return str(key)
