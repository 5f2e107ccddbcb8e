"""Against moto's server. `scenarios/aws.py` runs a whole sweep there."""

import base64
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.autoscaler._private.aws.config import bootstrap_aws

from plasticity_sweep import cli
from plasticity_sweep.cluster import ending, ray_up, ssh_cluster, targets
from plasticity_sweep.cluster.aws import account, network
from plasticity_sweep.cluster.aws.account import Account
from plasticity_sweep.cluster.errors import ClusterError, Unreachable
from plasticity_sweep.errors import InputError
from plasticity_sweep.space import load_space
from tests.cluster.cloud import (
    BUCKET,
    LAUNCH,
    MY_ADDRESS,
    bootstrapped,
    prepared,
    rent,
    rented,
    shipped,
    written,
)

pytestmark = pytest.mark.usefixtures("nothing_real")


def statements(aws, instance):
    name = instance.described["IamInstanceProfile"]["Arn"].rpartition("/")[2]
    return aws("iam").get_role_policy(RoleName=name, PolicyName="sweep")["PolicyDocument"][
        "Statement"
    ]


def test_launch_requests(aws, laptop):
    target, _ = rented(laptop)
    head, worker = sorted(target.instances.billed(), key=lambda node: not node.is_head)
    assert head.described.get("InstanceLifecycle") is None
    assert worker.described["InstanceLifecycle"] == "spot"
    for node in (head, worker):

        def attribute(name, node=node):
            found = aws("ec2").describe_instance_attribute(InstanceId=node.id, Attribute=name)
            return found[name[0].upper() + name[1:]]["Value"]

        assert attribute("instanceInitiatedShutdownBehavior") == "terminate"
        script = base64.b64decode(attribute("userData")).decode()
        assert "systemctl poweroff" in script
        assert ("wait_for_notice.sh" in script) == (node is worker)
        assert node.described["ImageId"].startswith("ami-")
        assert [group["GroupName"] for group in node.described["SecurityGroups"]] == [target.name]

    reachable = {arn for statement in statements(aws, worker) for arn in statement["Resource"]}
    assert reachable == {f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"}
    (passing,) = (each for each in statements(aws, head) if each["Action"] == ["iam:PassRole"])
    worker_role = worker.described["IamInstanceProfile"]["Arn"].replace("instance-profile", "role")
    assert passing["Resource"] == [worker_role]
    (keys,) = (each for each in statements(aws, head) if "kms:CreateGrant" in each["Action"])
    assert "kms:GenerateDataKeyWithoutPlaintext" in keys["Action"]
    assert keys["Condition"] == {"StringLike": {"kms:ViaService": "ec2.*.amazonaws.com"}}


def test_only_ssh_is_open_and_only_to_this_machine(aws, laptop, monkeypatch):
    def openings():
        (group,) = aws("ec2").describe_security_groups(GroupNames=[target.name])["SecurityGroups"]
        rules = group["IpPermissions"]
        members = [pair["GroupId"] for rule in rules for pair in rule["UserIdGroupPairs"]]
        assert members == [group["GroupId"]]
        return {(r["FromPort"], r["ToPort"], ip["CidrIp"]) for r in rules for ip in r["IpRanges"]}

    target, _ = rented(laptop)
    assert openings() == {(22, 22, f"{MY_ADDRESS}/32")}
    monkeypatch.setattr(network, "ADDRESS_SERVICE", "data:,192.0.2.99")
    with pytest.raises(Unreachable):
        target.connect()
    assert openings() == {(22, 22, f"{MY_ADDRESS}/32"), (22, 22, "192.0.2.99/32")}
    prepared()
    assert openings() == {(22, 22, "192.0.2.99/32")}
    monkeypatch.setattr(network, "ADDRESS_SERVICE", "data:,<html>")
    with pytest.raises(InputError, match="metadata.ssh_from: is needed"):
        prepared()


@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1"])
def test_the_default_bucket_is_private(aws, region):
    caller = Account.of_caller(region)
    assert not caller.has_bucket(caller.default_bucket)
    for _ in range(2):
        caller.create_default_bucket()
    s3, bucket = account.client("s3", region), {"Bucket": caller.default_bucket}
    assert all(s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"].values())
    assert (s3.get_bucket_location(**bucket)["LocationConstraint"] or "us-east-1") == region


def test_down_ends_one_sweep_even_without_ssh_and_no_other(laptop, capsys):
    mine, other = (rented(laptop, space=space)[0] for space in ("quick", "paper"))
    assert cli.main(["down"]) == 2
    assert cli.main(["status"]) == 1
    assert capsys.readouterr().out.count("Instances: 1 r6i.large, 1 g5.xlarge") == 2
    assert cli.main(["down", "--cluster", "aws", "--space", "quick"]) == 0
    assert f"Its --out is s3://{BUCKET}/paper." in capsys.readouterr().out
    assert not mine.instances.billed() and len(other.instances.billed()) == 2
    assert targets.remembered() == [other.name]


@pytest.mark.parametrize("typed", ["Single-Neuron", "lr0.1", "lr0.1.yaml", "./quick", "my.space"])
def test_down_finds_the_sweep_of_a_space_as_the_launch_took_it(laptop, monkeypatch, typed):
    monkeypatch.chdir(laptop)
    for name in ("lr0.1.yaml", "quick.yml", "my.space"):
        (laptop / name).write_text("problems: [noisy_gate]\nalgorithms: [glm_tron]")
    mine, _ = rented(laptop, space=load_space(typed).name)
    for name in ("lr0.1.yaml", "my.space"):
        (laptop / name).unlink()
    assert cli.main(["down", "--cluster", "aws", "--space", typed]) == 0
    assert not mine.instances.billed()


def test_down_with_another_accounts_credentials_is_no_false_comfort(laptop, monkeypatch, capsys):
    target, _ = rented(laptop)
    monkeypatch.setattr(Account, "of_caller", lambda region: Account("999", "aws", region))
    assert cli.main(["down"]) == 2
    assert "was launched in the AWS account 123456789012" in capsys.readouterr().err
    assert targets.remembered() == [target.name]


def test_a_live_cluster_that_does_not_answer_is_left_alone(laptop, capsys):
    target, _ = rented(laptop)
    assert cli.main([*LAUNCH, "--yes"]) == 1
    assert "Cannot log in" in capsys.readouterr().err
    assert len(target.instances.billed()) == 2


@pytest.mark.parametrize(("fault", "status"), [(ClusterError("no"), 1), (KeyboardInterrupt, 130)])
def test_a_failed_start_ends_what_it_started(fault, status, aws, laptop, monkeypatch, capsys):
    def rent_and_fail(config, name, *_):
        rent(bootstrapped(name, config, laptop / "setup"), "head", "gpu")
        raise fault

    monkeypatch.setattr(ray_up, "start_head", rent_and_fail)
    assert cli.main([*LAUNCH, "--yes"]) == status
    assert "The cluster is down" in capsys.readouterr().out
    reservations = aws("ec2").describe_instances()["Reservations"]
    assert [each["Instances"][0]["State"]["Name"] for each in reservations] == ["terminated"] * 2


def test_nothing_is_made_before_consent(aws, laptop, capsys):
    assert cli.main([*LAUNCH, "--dry-run"]) == 0
    assert "at most $10.22 an hour" in capsys.readouterr().out
    assert cli.main(LAUNCH) == 2
    assert (
        "Rent this cluster, at up to $10.22 an hour, for 3 h and $33.23 at most?"
        in capsys.readouterr().err
    )
    assert not aws("s3").list_buckets()["Buckets"] and not aws("iam").list_roles()["Roles"]
    assert not (laptop / "results").exists()


def test_a_head_that_another_launch_is_setting_up_is_left_alone(aws, laptop):
    target, _ = rented(laptop)
    head = target.instances.ready_head()
    tag = {"Key": "ray-node-status", "Value": "setting-up"}
    aws("ec2").create_tags(Resources=[head.id], Tags=[tag])
    with pytest.raises(InputError, match="still starting"):
        target.prepare()


@pytest.fixture
def logins(monkeypatch):
    """Notes each login to a head, on which Ray runs one job."""
    seen = []

    def probe(ssh):
        seen.append(ssh)
        return ssh_cluster.Head(ssh, runs_ray=True, runs_watchdog=True, token="")

    monkeypatch.setattr(ssh_cluster.Head, "probe", probe)
    monkeypatch.setattr(ssh_cluster, "Tunnel", lambda ssh: SimpleNamespace(url="", close=list))
    monkeypatch.setattr(ssh_cluster, "Jobs", lambda *_: SimpleNamespace(active=lambda: ["job"]))
    return seen


@pytest.mark.parametrize(("seen_before", "stale_answers"), [(False, 1), (True, 4)])
def test_stale_answers_end_no_healthy_head(seen_before, stale_answers, aws, laptop, answer, logins):
    target, _ = rented(laptop)
    if seen_before:
        assert target.connect()
    stale = [{"Reservations": []}] * stale_answers
    answer(aws("ec2"), "DescribeInstances", lambda _: stale.pop() if stale else None)
    ending.end_if_idle(target)
    assert not stale and len(target.instances.billed()) == 2


def test_a_proxy_that_wants_the_instances_id_gets_it_and_no_port_is_opened(aws, laptop, logins):
    config = shipped("aws")
    config["auth"] |= {"ssh_proxy_command": "tunnel %h", "ssh_proxy_use_node_id": True}
    config["provider"]["use_internal_ips"] = True
    target, _ = rented(laptop, cluster=written(config, laptop / "tunnelled.yaml"))
    target.connect()
    (login,) = logins
    assert (login.host, login.proxy_command) == (target.instances.ready_head().id, "tunnel %h")
    (group,) = aws("ec2").describe_security_groups(GroupNames=[target.name])["SecurityGroups"]
    assert not any(rule["IpRanges"] for rule in group["IpPermissions"])


def test_a_key_pair_belongs_to_one_account_and_one_home(aws, laptop, monkeypatch):
    def key_name():
        target = prepared()
        config = bootstrap_aws(target.launch_config(0))
        assert Path(config["auth"]["ssh_private_key"]).is_file()
        return config["available_node_types"]["head"]["node_config"]["KeyName"]

    # A colleague's pair in this account, and our file of another account, under Ray's usual name.
    aws("ec2").create_key_pair(KeyName="ray-autoscaler_us-east-1")
    (laptop / ".ssh").mkdir()
    (laptop / ".ssh/ray-autoscaler_us-east-1.pem").touch()
    mine = key_name()
    assert mine.startswith("plasticity-sweep-123456789012-us-east-1-") and key_name() == mine
    monkeypatch.setenv("HOME", str(laptop / "colleague"))
    assert not key_name().startswith(mine)
