"""cluster.yaml through prepare_aws.py and Ray's own AWS provider, on moto with IAM checks."""

import json
import tempfile

import boto3
import pytest
import s3fs
from botocore.exceptions import ClientError

from clawtree.core.storage.mirror import Mirror
from tests.support.aws.account import Account, prepare_aws
from tests.support.aws.moto import NEWEST_IMAGE, REGION, point_clients_at, running_moto
from tests.support.mirrors import contents, restored, run_of_one_step

pytestmark = pytest.mark.slow
WORKERS = ("sandboxes", "gpus", "emulators")
CHECKS = ("MOTO_ENABLE_AMI_VALIDATION", "MOTO_ENABLE_KEYPAIR_VALIDATION", "MOTO_EC2_ENABLE_INSTANCE_TYPE_VALIDATION")


@pytest.fixture(scope="module")
def moto():
    with running_moto(MOTO_IAM_LOAD_MANAGED_POLICIES="true", **dict.fromkeys(CHECKS, "true")) as port:
        yield port


@pytest.fixture
def account(moto, monkeypatch, tmp_path):
    point_clients_at(moto, monkeypatch)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield Account(moto, tmp_path)
    s3fs.S3FileSystem.clear_instance_cache()


def node_config(config, name):
    return config["available_node_types"][name]["node_config"]


def check_on_the_head(account, config):
    file = account.file.with_name("ray_bootstrap_config.yaml")
    file.write_text(json.dumps(config))
    with account.head():
        prepare_aws("--check", file)


def default_route(ec2, subnet):
    (table,) = ec2.describe_route_tables(Filters=[{"Name": "association.subnet-id", "Values": [subnet]}])["RouteTables"]
    (route,) = (route for route in table["Routes"] if route["DestinationCidrBlock"] == "0.0.0.0/0")
    return route


def nat_gateways(ec2):
    return ec2.describe_nat_gateways(Filter=[{"Name": "state", "Values": ["available"]}])["NatGateways"]


def inventory(ec2):
    kinds = "vpcs subnets route_tables security_groups addresses internet_gateways nat_gateways launch_templates"
    listings = {kind: getattr(ec2, f"describe_{kind}")() for kind in [*kinds.split(), "placement_groups"]}
    return {kind: listing | {"ResponseMetadata": None} for kind, listing in listings.items()}


def test_the_laptop_starts_the_head_and_the_heads_role_starts_each_worker(account, tmp_path):
    ec2 = account.ec2
    with pytest.raises(SystemExit, match="us-west-2 was never prepared"):
        account.prepare("--remove")
    account.prepare()
    before = inventory(ec2)
    account.prepare()
    assert inventory(ec2) == before

    config = account.bootstrap()
    with account.laptop():
        nodes = {"head": account.launch(config, "head")}
    check_on_the_head(account, config)
    with account.head():
        nodes |= {name: account.launch(config, name) for name in WORKERS}
        # So no image may be named as resolve:ssm:..., which EC2 looks up with the caller's rights.
        with pytest.raises(ClientError, match="not authorized to perform: ssm:GetParameters"):
            boto3.client("ssm").get_parameters(Names=["/aws/service/deeplearning"])

    assert set(nodes) == set(config["available_node_types"])
    for name, node in nodes.items():
        assert node["InstanceType"] == node_config(config, name)["InstanceType"]
        assert node["ImageId"] == NEWEST_IMAGE
        assert node["Placement"]["AvailabilityZone"] == config["provider"]["availability_zone"]
        assert ("IamInstanceProfile" in node) == (name == "head")
    names = ec2.describe_vpc_attribute(VpcId=nodes["head"]["VpcId"], Attribute="enableDnsHostnames")
    assert names["EnableDnsHostnames"]["Value"]
    for name in ("head", "sandboxes", "emulators"):
        assert nodes[name]["PublicIpAddress"]
        assert default_route(ec2, nodes[name]["SubnetId"])["GatewayId"].startswith("igw-")

    # moto keeps neither an interface's type and card nor a node's placement group, so those come from the request.
    gpus = node_config(config, "gpus")
    primary, *efas = gpus["NetworkInterfaces"]
    assert [(efa["NetworkCardIndex"], efa["InterfaceType"]) for efa in efas] == [(n, "efa-only") for n in range(32)]
    assert not any("AssociatePublicIpAddress" in interface for interface in gpus["NetworkInterfaces"])
    made = ec2.describe_network_interfaces(Filters=[{"Name": "subnet-id", "Values": [primary["SubnetId"]]}])
    assert len(made["NetworkInterfaces"]) == 33
    (placement,) = ec2.describe_placement_groups()["PlacementGroups"]
    assert (placement["GroupName"], placement["Strategy"]) == (gpus["Placement"]["GroupName"], "cluster")
    (gateway,) = nat_gateways(ec2)
    assert default_route(ec2, nodes["gpus"]["SubnetId"])["NatGatewayId"] == gateway["NatGatewayId"]
    assert gateway["SubnetId"] == nodes["head"]["SubnetId"]

    (group_id,) = {group for name in nodes for group in node_config(config, name)["SecurityGroupIds"]}
    (group,) = ec2.describe_security_groups(GroupIds=[group_id])["SecurityGroups"]
    for rules in (group["IpPermissions"], group["IpPermissionsEgress"]):
        peers = [pair["GroupId"] for rule in rules if rule["IpProtocol"] == "-1" for pair in rule["UserIdGroupPairs"]]
        assert peers == [group_id]
    assert [rule["FromPort"] for rule in group["IpPermissions"] if rule["IpRanges"]] == [22]
    assert any(rule["IpRanges"] for rule in group["IpPermissionsEgress"])

    with account.head(), run_of_one_step(tmp_path / "run") as run:
        boto3.client("s3").create_bucket(Bucket="runs", CreateBucketConfiguration={"LocationConstraint": REGION})
        mirror = Mirror("s3://runs/first", run.path)
        mirror.upload()
        run.advance()
        mirror.upload()
        assert restored("s3://runs/first", tmp_path / "new") == contents(run.path)

    former = "clawtree-cpus(run-docs/clusters/prepare_aws.py)"
    ec2.create_launch_template(LaunchTemplateName=former, LaunchTemplateData={"ImageId": NEWEST_IMAGE})
    ec2.delete_launch_template(LaunchTemplateName=former.replace("docs/", ""))
    with pytest.raises(SystemExit, match="keep the old names in the file"):
        account.prepare()

    with pytest.raises(SystemExit, match="run `ray down` first"):
        account.prepare("--remove")
    account.edit("us-west-2a", "us-west-2b")
    with pytest.raises(SystemExit, match="would replace the head and delete its disk"):
        account.prepare()
    ec2.terminate_instances(InstanceIds=[node["InstanceId"] for node in nodes.values()])
    for _ in range(2):
        account.prepare("--remove")
    assert not nat_gateways(ec2)
    assert not ec2.describe_launch_templates()["LaunchTemplates"]
    assert not ec2.describe_addresses()["Addresses"]
    with pytest.raises(ClientError, match=r"run-clusters/prepare_aws\.py.*does not exist"):
        account.bootstrap()


@pytest.mark.long
def test_a_step_that_was_left_out_fails_ray_up(account):
    with pytest.raises(ClientError, match=r"run-clusters/prepare_aws\.py.*does not exist"):
        account.bootstrap()
    account.prepare()
    account.edit("p5.48xlarge", "p4d.24xlarge")
    with pytest.raises(SystemExit, match=r"gpus was made for another instance type; run `python"):
        check_on_the_head(account, account.bootstrap())

    account.prepare()
    config = account.bootstrap()
    assert len(node_config(config, "gpus")["NetworkInterfaces"]) == 1 + 4
    check_on_the_head(account, config)
    account.ec2.delete_nat_gateway(NatGatewayId=nat_gateways(account.ec2)[0]["NatGatewayId"])
    with pytest.raises(SystemExit, match="no NAT gateway"):
        check_on_the_head(account, config)


@pytest.mark.long
def test_a_head_that_may_not_start_nodes_fails_ray_up(account):
    account.prepare()
    config = account.bootstrap()
    denial = {"Version": "2012-10-17", "Statement": [{"Effect": "Deny", "Action": "ec2:RunInstances", "Resource": "*"}]}
    with account.laptop():
        boto3.client("iam").put_role_policy(
            RoleName="ray-autoscaler-v1", PolicyName="deny", PolicyDocument=json.dumps(denial)
        )
    with pytest.raises(SystemExit, match="not authorized to perform: ec2:RunInstances"):
        check_on_the_head(account, config)


@pytest.mark.long
def test_the_image_stays_until_it_is_removed_and_the_zone_may_change(account):
    ec2 = account.ec2
    older = "ami-00000000000000001"
    name = "clawtree-cpus(run-docs/clusters/prepare_aws.py)"  # As an earlier release made it.
    ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData={"ImageId": older})
    account.prepare()
    assert node_config(account.bootstrap(), "gpus")["ImageId"] == older

    account.prepare("--remove")
    account.edit("us-west-2a", "us-west-2b")
    account.prepare()
    with account.laptop():
        node = account.launch(account.bootstrap(), "gpus")
    assert node["ImageId"] == NEWEST_IMAGE
    assert node["Placement"]["AvailabilityZone"] == "us-west-2b"
    assert default_route(ec2, node["SubnetId"])["NatGatewayId"] == nat_gateways(ec2)[0]["NatGatewayId"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("us-west-2a", "us-west-2z", "set availability_zone to one of: us-west-2a"),
        ("p5.48xlarge", "p5.47xlarge", "Error from AWS.*p5.47xlarge"),
        ("clawtree-gpus", "clawtree-cpus", "a LaunchTemplateName of its own"),
        ("LaunchTemplate: *cpus", "ImageId: ami-1", "sandboxes has no LaunchTemplate"),
        ("type: aws", "type: gcp", "no cluster file for AWS"),
    ],
)
def test_a_wrong_file_is_refused_before_anything_costs(account, old, new, message):
    account.edit(old, new)
    with pytest.raises(SystemExit, match=message):
        account.prepare()
    assert not nat_gateways(account.ec2)
