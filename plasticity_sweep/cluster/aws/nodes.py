"""The node types of an AWS cluster file: their checks, their hardware and their launch requests."""

import dataclasses
import re
from functools import cache
from typing import Any

import botocore.session
from botocore.exceptions import ClientError
from botocore.validate import ParamValidator

from plasticity_sweep.cluster.aws import boot
from plasticity_sweep.cluster.aws.account import client, code, explained, is_denial
from plasticity_sweep.cluster.aws.instances import CLUSTER_TAG, DEADLINE_TAG, OUT_TAG
from plasticity_sweep.cluster.files import ClusterFile
from plasticity_sweep.errors import InputError, suggest
from plasticity_sweep.sweep.hardware import NodeType

_LONGEST_TAG = 256
_SSM = "resolve:ssm:"
_OURS = ("UserData", "MinCount", "MaxCount", "DisableApiTermination", "NetworkInterfaces")
#: For a plan that is made without credentials.
_USUAL_GPUS = {"g4dn": "T4", "g5": "A10G", "g6": "L4", "g6e": "L40S"}


@dataclasses.dataclass(frozen=True)
class Machine:
    """What an instance type has."""

    vcpus: int
    gpus: int
    gpu_name: str
    gpu_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class NodeGroup:
    """One entry of `available_node_types`. `request` is its `node_config`, which is edited."""

    file: ClusterFile
    name: str
    request: dict[str, Any]
    resources: dict[str, float]
    #: The most and the fewest that run at once.
    count: int
    least: int

    @property
    def region(self) -> str:
        return self.file.get("provider.region")

    @property
    def instance_type(self) -> str:
        return self.request["InstanceType"]

    @property
    def is_spot(self) -> bool:
        return self.request.get("InstanceMarketOptions", {}).get("MarketType") == "spot"

    @property
    def spot_options(self) -> dict[str, Any]:
        return self.request.get("InstanceMarketOptions", {}).get("SpotOptions", {})

    @property
    def disks(self) -> dict[str, dict[str, Any]]:
        mappings = self.request.get("BlockDeviceMappings", ())
        return {disk.get("DeviceName", ""): disk["Ebs"] for disk in mappings if "Ebs" in disk}

    def error(self, key: str, reason: str) -> InputError:
        place = f"available_node_types.{self.name}.node_config.{key}"
        return self.file.error(place.rstrip("."), reason)

    def check(self) -> None:
        shape = _request_shape()
        for key in self.request:
            if key in _OURS:
                raise self.error(key, "is left to the launch. Remove it.")
            if key not in shape.members and key != "SubnetIds":
                raise self.error(key, f"is unknown. {suggest(str(key), shape.members)}")
        report = ParamValidator().validate(self._parameters(), shape)
        if report.has_errors():
            raise self.error("", f"{report.generate_report().splitlines()[0]}. Mend it.")
        for key in ("InstanceType", "ImageId"):
            if key not in self.request:
                raise self.error(key, "is missing. Add it, as the shipped aws.yaml does.")
        if self.file.get("auth.ssh_private_key") and "KeyName" not in self.request:
            raise self.error("KeyName", "is missing. Name the key pair of auth.ssh_private_key.")
        options = "InstanceMarketOptions.SpotOptions"
        if self.spot_options.get("SpotInstanceType") == "persistent":
            raise self.error(options, "a persistent request outlives the cluster. Remove it.")
        if not re.fullmatch(r"\d*\.?\d+", self.spot_options.get("MaxPrice", "0")):
            raise self.error(f"{options}.MaxPrice", 'is no price. Give dollars, as in "0.60".')

    @explained()
    def machine(self, ask_aws: bool) -> Machine:
        if not ask_aws:
            return self._guessed_machine()
        try:
            ec2 = client("ec2", self.region)
            (found,) = ec2.describe_instance_types(InstanceTypes=[self.instance_type])[
                "InstanceTypes"
            ]
        except ClientError as error:
            if not code(error).startswith("InvalidInstanceType"):
                raise
            remedy = "Remove this node type, or choose another type or region."
            reason = f"{self.region} has no {self.instance_type}. {remedy}"
            raise self.error("InstanceType", reason) from None
        devices = found.get("GpuInfo", {}).get("Gpus", ())
        gpu: dict[str, Any] = next((gpu for gpu in devices if gpu["Manufacturer"] == "NVIDIA"), {})
        return Machine(
            found["VCpuInfo"]["DefaultVCpus"],
            gpu.get("Count", 0),
            gpu.get("Name", ""),
            gpu.get("MemoryInfo", {}).get("SizeInMiB", 0) * 2**20,
        )

    def hardware(self, machine: Machine) -> NodeType:
        """What Ray may use of `machine`."""
        return NodeType(
            self.name,
            self.resources.get("CPU", machine.vcpus),
            self.resources.get("GPU", machine.gpus),
            gpu_name=machine.gpu_name,
            gpu_bytes=machine.gpu_bytes,
        )

    def _guessed_machine(self) -> Machine:
        """From the type's name: an xlarge has four vCPUs, and a G or P type at least one GPU."""
        family, _, size = self.instance_type.partition(".")
        multiple = re.fullmatch(r"(\d*)xlarge", size)
        vcpus = 4 * int(multiple[1] or 1) if multiple else 2
        return Machine(vcpus, int(family.startswith(("g", "p"))), _USUAL_GPUS.get(family, ""))

    @explained()
    def resolve_image(self) -> None:
        """Done once, so that all nodes of a sweep run one image."""
        image = self.request["ImageId"]
        try:
            if image.startswith(_SSM):
                found = client("ssm", self.region).get_parameter(Name=image.removeprefix(_SSM))
                image = found["Parameter"]["Value"]
            images = client("ec2", self.region).describe_images(ImageIds=[image])["Images"]
        except ClientError as error:
            if not code(error).startswith(("ParameterNotFound", "InvalidAMIID")):
                raise
            images = []
        if not images:
            raise self.error("ImageId", f"{self.region} has no {image}. Give one of its images.")
        self.request["ImageId"] = image
        for mapping in images[0].get("BlockDeviceMappings", ()):
            needed = mapping.get("Ebs", {}).get("VolumeSize", 0)
            if self.disks.get(mapping["DeviceName"], {}).get("VolumeSize", needed) < needed:
                raise self.error("BlockDeviceMappings", f"is too small. Give {needed} GB or more.")

    def arm(self, cluster: str, deadline: int, out: str) -> None:
        """Make the node end itself, and leave no disk behind."""
        self.request["UserData"] = boot.user_data(deadline, self.is_spot)
        self.request["InstanceInitiatedShutdownBehavior"] = "terminate"
        for disk in self.disks.values():
            disk["DeleteOnTermination"] = True
        values = {CLUSTER_TAG: cluster, DEADLINE_TAG: str(deadline), OUT_TAG: out[:_LONGEST_TAG]}
        tags = [{"Key": key, "Value": value} for key, value in values.items()]
        specifications = self.request.setdefault("TagSpecifications", [])
        specifications.append({"ResourceType": "instance", "Tags": tags})

    @explained()
    def rehearse(self, subnet: str) -> None:
        """Ask EC2 whether it would let the caller start this node. Other faults may pass."""
        try:
            parameters = self._parameters() | {"SubnetId": subnet, "DryRun": True}
            client("ec2", self.region).run_instances(**parameters)
        except ClientError as error:
            if is_denial(error):
                raise

    def _parameters(self) -> dict[str, Any]:
        request = {key: value for key, value in self.request.items() if key != "SubnetIds"}
        return request | {"MinCount": 1, "MaxCount": 1}


@cache
def _request_shape() -> Any:
    ec2 = botocore.session.Session().get_service_model("ec2")
    return ec2.operation_model("RunInstances").input_shape


def node_groups(file: ClusterFile, config: dict[str, Any]) -> list[NodeGroup]:
    """The head first. The groups edit `config`."""
    if not re.fullmatch(r"[a-z]+(-[a-z]+)+-\d+", region := config["provider"]["region"]):
        raise file.error("provider.region", f"{region!r} is no region. Give one like us-east-1.")
    types, head = config["available_node_types"], config["head_node_type"]
    if head not in types:
        raise file.error("head_node_type", f"{head!r} is unknown. {suggest(head, types)}")
    cap = config["max_workers"]
    if sum(entry.get("min_workers", 0) for entry in types.values()) > cap:
        raise file.error("max_workers", "is below the node types' min_workers. Raise it.")
    groups = []
    for name, entry in sorted(types.items(), key=lambda item: item[0] != head):
        if name == head and entry.get("max_workers"):
            key = f"available_node_types.{name}.max_workers"
            raise file.error(key, "the head's type cannot be a worker's. Add a second type.")
        count = 1 if name == head else min(cap, entry.get("max_workers", cap))
        least = entry.get("min_workers", 0)
        group = NodeGroup(file, name, entry["node_config"], entry["resources"], count, least)
        group.check()
        groups.append(group)
    if len({"SecurityGroupIds" in group.request for group in groups}) > 1:
        reason = "only some have SecurityGroupIds, so nodes cannot talk. Give all or none."
        raise file.error("available_node_types", reason)
    return groups
