"""What a launch finds out about an account before it asks, and what it then offers."""

import json
import re

import pytest

from plasticity_sweep import cli
from plasticity_sweep.cluster import capacity, remote_sweep
from plasticity_sweep.cluster.aws import account
from plasticity_sweep.cluster.options import ClusterOptions
from plasticity_sweep.cluster.transfer import Direct
from plasticity_sweep.errors import InputError
from tests.cluster.cloud import BUCKET, LAUNCH, prepared, shipped, target_for, written

pytestmark = pytest.mark.usefixtures("nothing_real")
G_SPOT, P_SPOT = "L-3819A6DF", "L-7212CCBC"
STANDARD_SPOT, STANDARD_ON_DEMAND = "L-34B43A08", "L-1216C47A"


def with_workers(laptop, max_workers=8, **changes):
    """The shipped file with a worker type for each keyword, which changes its `node_config`."""
    config = shipped("aws") | {"max_workers": max_workers}
    types = config["available_node_types"]
    head, usual = types["head"], types["gpu"]["node_config"]
    config["available_node_types"] = {"head": head}
    for name, change in changes.items():
        entry = {"resources": {}, "max_workers": change.pop("max_workers", max_workers)}
        config["available_node_types"][name] = entry | {"node_config": usual | change}
    config["metadata"]["list_prices"]["us-east-1"] |= {"p5.4xlarge": 6.88, "c7a.4xlarge": 0.8}
    return written(config, laptop / "mine.yaml")


def counts(target):
    return {node.name: node.count for node in target.node_types(None)}


@pytest.fixture
def refused(aws, monkeypatch, capsys):
    """The message of a launch that must be refused before any question, with nothing made."""
    monkeypatch.setattr(remote_sweep, "agree", lambda *_: pytest.fail("consent was asked"))

    def launch(*flags):
        assert cli.main([*LAUNCH, *flags]) == 2
        assert not aws("s3").list_buckets()["Buckets"]
        return capsys.readouterr().err

    return launch


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_workers": 0}, "none has that"),
        ({"InstanceType": "g5.huge"}, "us-east-1 has no g5.huge"),
        ({"InstanceType": "g5.2xlarge"}, "has no price for g5.2xlarge"),
        ({"ImageId": "resolve:ssm:/gone"}, "ImageId: us-east-1 has no"),
    ],
)
def test_a_worker_that_cannot_exist(change, message, laptop, refused):
    assert message in refused("--cluster", with_workers(laptop, gpu=change))


def test_results_that_the_nodes_could_not_store(refused):
    assert "rented machines do not share here" in refused("--out", "here")
    assert "the bucket nobodys does not exist" in refused("--out", "s3://nobodys/x")


def test_a_network_without_a_way_in(aws, laptop, answer, refused, capsys):
    vpc = aws("ec2").create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    private = aws("ec2").create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    file = with_workers(laptop, gpu={"SubnetIds": [private]})
    assert "that assign public addresses" in refused("--cluster", file)
    answer(aws("ec2"), "DescribeVpcs", lambda _: {"Vpcs": []})
    assert "aws ec2 create-default-vpc" in refused()
    assert cli.main([*LAUNCH, "--dry-run"]) == 0
    assert re.search("would be refused.*no default VPC", capsys.readouterr().out)


def test_the_printed_policies_let_a_user_without_iam_launch(aws, laptop, answer, refused):
    denied = ["AccessDenied"]
    answer(aws("iam"), "GetInstanceProfile", lambda _: denied[0])
    message = refused()
    assert "does not allow iam:GetInstanceProfile" in message

    trust = re.search("Trust policy of both:\n(.*)", message)[1]
    policies = dict(re.findall(r"Policy of (\S+):\n(.*)", message))
    for name, policy in policies.items():
        aws("iam").create_role(RoleName=name, AssumeRolePolicyDocument=trust)
        aws("iam").put_role_policy(RoleName=name, PolicyName="any", PolicyDocument=policy)
        aws("iam").create_instance_profile(InstanceProfileName=name)
        aws("iam").add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
    worker, head = policies
    assert BUCKET in policies[worker] and f"role/{worker}" in policies[head]

    config = shipped("aws")
    for name, entry in config["available_node_types"].items():
        entry["node_config"]["IamInstanceProfile"] = {"Name": head if name == "head" else worker}
    prepared(cluster=written(config, laptop / "granted.yaml"))
    denied[0] = None
    prepared()
    assert len(aws("iam").list_instance_profiles()["InstanceProfiles"]) == 2, "they are our own"


@pytest.mark.parametrize(
    ("detail", "is_sure"),
    [
        ({}, True),
        ({"MissingContextValues": ["iam:PermissionsBoundary"]}, False),
        ({"OrganizationsDecisionDetail": {"AllowedByOrganizations": False}}, False),
    ],
)
def test_only_a_sure_denial_in_iams_simulator_is_believed(detail, is_sure, answer):
    def simulate(parameters):
        (action,) = parameters["ActionNames"]
        decision = "implicitDeny" if action == "iam:CreateRole" else "allowed"
        return {
            "EvaluationResults": [{"EvalActionName": action, "EvalDecision": decision} | detail]
        }

    answer(account.client("iam", "us-east-1", 1), "SimulatePrincipalPolicy", simulate)
    if is_sure:
        with pytest.raises(InputError, match="(?s)allow iam:CreateRole with.*Policy of"):
            target_for().check()
    else:
        target_for().check()


@pytest.mark.parametrize(
    ("service", "operation", "code", "message"),
    [
        ("iam", "CreateRole", "AccessDenied", "metadata.permissions_boundary"),
        ("ec2", "RunInstances", "UnauthorizedOperation", "allow RunInstances.*AWS's own words"),
    ],
)
def test_a_denial_that_only_trying_shows_comes_before_the_upload(
    service, operation, code, message, aws, answer, monkeypatch, capsys
):
    answer(aws(service), operation, lambda _: code)
    monkeypatch.setattr(Direct, "send", lambda *_: pytest.fail("the data was sent"))
    assert cli.main([*LAUNCH, "--yes"]) == 2
    assert re.search(message, capsys.readouterr().err)


def test_roles_are_made_within_the_permissions_boundary(aws, laptop):
    anything = {"Effect": "Allow", "Action": "*", "Resource": "*"}
    document = json.dumps({"Version": "2012-10-17", "Statement": [anything]})
    arn = aws("iam").create_policy(PolicyName="campus", PolicyDocument=document)["Policy"]["Arn"]
    config = shipped("aws")
    config["metadata"]["permissions_boundary"] = "campus"
    prepared(cluster=written(config, laptop / "bounded.yaml"))
    names = [
        each["InstanceProfileName"]
        for each in aws("iam").list_instance_profiles()["InstanceProfiles"]
    ]
    roles = [aws("iam").get_role(RoleName=name)["Role"] for name in names]
    assert [role["PermissionsBoundary"]["PermissionsBoundaryArn"] for role in roles] == [arn] * 2


def test_the_job_gets_the_hardware_of_the_plan():
    target = prepared()
    nodes = target.node_types(None)
    assert capacity.node_types(json.loads(json.dumps(target.launch_config(0)))) == nodes
    described = [(node.cpus, node.gpu_name, node.count) for node in nodes]
    assert described == [(0, "", 1), (4, "A10G", 8), (4, "L4", 0), (4, "L40S", 0)]
    assert 20 * 2**30 < min(node.gpu_bytes for node in nodes[1:]) <= 24 * 2**30
    assert nodes[1].dollars_per_hour == pytest.approx(1.044, abs=0.001)


def test_the_ceiling_takes_the_dearest_workers_that_the_caps_allow(laptop, prices):
    prices |= {"r6i.large": 0.5, "g5.xlarge": 2.0}
    capped = {"MarketType": "spot", "SpotOptions": {"MaxPrice": "5"}}
    dear = {"max_workers": 1, "InstanceMarketOptions": capped}
    cost = target_for(cluster=with_workers(laptop, 3, gpu={}, dear=dear)).describe(hours=2)[1]
    hourly = 0.5 + 5 + 2 * 2.0 + 4 * (150 * 0.16 / 730 + 0.005)
    assert f"at most ${hourly:.2f} an hour" in cost and f"${hourly * 2.25:.2f}" in cost


def test_a_mixed_fleet_shares_the_cap(laptop):
    cores = {"InstanceType": "c7a.4xlarge", "max_workers": 2}
    file = with_workers(laptop, 6, a10g={}, l4={"InstanceType": "g6.xlarge"}, cores=cores)
    assert counts(target_for(cluster=file)) == {"head": 1, "a10g": 4, "cores": 2, "l4": 0}


@pytest.mark.parametrize(
    ("worker", "code", "vcpus", "wanted"),
    [
        ({}, G_SPOT, 9, 32),
        ({"InstanceType": "p5.4xlarge"}, P_SPOT, 32, 128),
        ({"InstanceType": "c7a.4xlarge"}, STANDARD_SPOT, 32, 128),
        # The head takes two of these.
        ({"InstanceType": "c7a.4xlarge", "InstanceMarketOptions": {}}, STANDARD_ON_DEMAND, 48, 130),
    ],
)
def test_a_quota_caps_the_plan_and_the_autoscaler(worker, code, vcpus, wanted, laptop, quotas):
    quotas[code] = vcpus
    target = target_for(cluster=with_workers(laptop, worker=dict(worker)))
    assert counts(target) == {"head": 1, "worker": 2}
    assert f"--quota-code {code} --desired-value {wanted}" in target.describe(1)[-1]
    config = target.launch_config(0)
    assert config["max_workers"] == config["available_node_types"]["worker"]["max_workers"] == 2


def test_types_share_their_quota_in_a_dry_run_too(quotas, capsys):
    quotas[G_SPOT] = 8
    assert cli.main([*LAUNCH, "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert "up to 2 spot g5.xlarge or" in output and "allows 8 of the 32 vCPUs" in output


@pytest.mark.parametrize("code", [G_SPOT, STANDARD_ON_DEMAND])
def test_a_quota_that_admits_no_worker_or_no_head(code, quotas, refused):
    quotas[code] = 0
    assert f"--quota-code {code}" in refused()


@pytest.mark.parametrize(
    ("estimate", "flags", "hours"),
    [(0.1, {}, 3), (51, {}, 104), (0.1, {"keep_up": True}, 24), (51, {"max_hours": 5}, 5)],
)
def test_the_time_limit_follows_the_plan(estimate, flags, hours):
    target = target_for()
    assert target.time_limit(ClusterOptions(cluster="aws", **flags), 3600 * estimate) == hours
    assert f"{hours} h and ${10.2225 * (hours + 0.25):,.0f}"[:-1] in target.question(hours)


def test_the_cpu_file_plans_on_every_core(capsys):
    assert cli.main([*LAUNCH, "--cluster", "aws-cpu", "--dry-run"]) == 0
    output = capsys.readouterr().out
    assert "128 cores" in output and "refused" not in output
