"""Create what cluster.yaml needs in an AWS account. It may run again, and then changes only what differs.

Each node type names a launch template, which Ray reads at `ray up`. A template holds the image's id and the network
interfaces. GPU nodes get an Elastic Fabric Adapter (EFA) on each network card, in a cluster placement group. AWS gives
no public address to a node with several interfaces, so they download through a NAT gateway, which costs by the hour.
"""

import argparse
import hashlib
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import yaml
from botocore.exceptions import BotoCoreError, ClientError

from clawtree.core.errors import InputError, require
from clawtree.core.storage.disk import read_text

NAME = "clawtree"
IMAGE = "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) ????????"
ANYWHERE = "0.0.0.0/0"
RUN_AGAIN = "run `python clusters/prepare_aws.py`, and then `ray up` again"
_RAYS_OWN_KEYS = ("SubnetIds", "SecurityGroupIds")
"""The keys that Ray copies out of the interfaces, and drops again before a launch."""
_KINDS = {
    # The calls that make and list a kind of resource, and the keys of the list and of an id.
    "vpc": ("create_vpc", "describe_vpcs", "Vpcs", "VpcId"),
    "subnet": ("create_subnet", "describe_subnets", "Subnets", "SubnetId"),
    "route-table": ("create_route_table", "describe_route_tables", "RouteTables", "RouteTableId"),
    "security-group": ("create_security_group", "describe_security_groups", "SecurityGroups", "GroupId"),
    "elastic-ip": ("allocate_address", "describe_addresses", "Addresses", "AllocationId"),
    "internet-gateway": (
        "create_internet_gateway",
        "describe_internet_gateways",
        "InternetGateways",
        "InternetGatewayId",
    ),
}

Json = dict[str, Any]


@dataclass(frozen=True)
class NodeType:
    """One of the cluster file's node types, with the name of its launch template."""

    name: str
    config: Json
    template: str
    efa_cards: range
    """The network cards that take an EFA. Only nodes with GPUs get any."""


class Account:
    """The resources of one region that are named after Clawtree."""

    def __init__(self, cluster: Json) -> None:
        self.ec2 = boto3.client("ec2", cluster["provider"]["region"])
        self.zone = cluster["provider"]["availability_zone"]
        self.types = [self._node_type(name, entry) for name, entry in cluster["available_node_types"].items()]

    def prepare(self) -> None:
        """Make the network and the launch templates, or bring them up to date."""
        self._require_zone()
        self._require_same_template_names()
        require(
            self._zones_in_use() <= {self.zone},
            f"nodes are running outside {self.zone}, and `ray up` would replace the head and delete its disk; "
            "fetch or mirror your runs, and run `ray down` first",
        )
        templates = self._templates()
        image = self._image()
        vpc = self._ensure("vpc", NAME, CidrBlock="10.77.0.0/16")
        # Gloo finds a node's address by its host name.
        self.ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsHostnames={"Value": True})
        gateway = self._ensure("internet-gateway", NAME)
        with tolerating("Resource.AlreadyAssociated"):
            self.ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
        public = self._subnet(vpc, "public", GatewayId=gateway)
        group = self._security_group(vpc)

        for name, efa_cards in templates.items():
            data: Json = {"ImageId": image}
            subnet = public
            if efa_cards:
                subnet = self._subnet(vpc, "private", NatGatewayId=self._nat_gateway(vpc, public))
                data["Placement"] = {"GroupName": self._placement_group()}
            data["NetworkInterfaces"] = _interfaces(subnet, group, efa_cards)
            self._write_template(name, data)
        print(f"{self.zone} is ready for `ray up`, with the image {image}.")
        if self._nat_gateways(vpc):
            print("Its NAT gateway costs by the hour until you run this with --remove.")

    def check(self) -> None:
        """Try each launch without making it, from the configuration that `ray up` put on the head."""
        for node_type in self.types:
            interfaces = node_type.config["NetworkInterfaces"]
            cards = [interface["NetworkCardIndex"] for interface in interfaces[1:]]
            require(
                cards == list(node_type.efa_cards),
                f"the launch template of {node_type.name} was made for another instance type; {RUN_AGAIN}",
            )
            if cards:
                vpcs = self._find("vpc", NAME)
                require(vpcs and self._nat_gateways(vpcs[0]), f"GPU nodes have no NAT gateway; {RUN_AGAIN}")
            launch = {key: value for key, value in node_type.config.items() if key not in _RAYS_OWN_KEYS}
            with tolerating("DryRunOperation"):
                self.ec2.run_instances(**launch, MinCount=1, MaxCount=1, DryRun=True)

    def remove(self) -> None:
        """Remove what costs money, and the templates, so that `ray up` fails until the account is prepared again."""
        region = self.ec2.meta.region_name
        vpcs = self._find("vpc", NAME)
        require(vpcs, f"{region} was never prepared; give the file with the region in which you ran this")
        require(not self._zones_in_use(), "nodes are still running; run `ray down` first")
        for name in self._template_names():
            if self._default_version(name):
                self.ec2.delete_launch_template(LaunchTemplateName=name)
        for vpc in vpcs:
            for gateway in self._nat_gateways(vpc, "deleting"):
                self.ec2.delete_nat_gateway(NatGatewayId=gateway)
                self.ec2.get_waiter("nat_gateway_deleted").wait(NatGatewayIds=[gateway])
        for address in self._find("elastic-ip", NAME):
            self.ec2.release_address(AllocationId=address)
        print(f"In {region}, the launch templates and the NAT gateway are gone. The network that stays is free.")

    def _template_names(self) -> list[str]:
        """Return the names of the file's launch templates, followed by those that they had in earlier releases."""
        names = [node_type.template for node_type in self.types]
        return list(dict.fromkeys([*names, *map(_former_name, names)]))

    def _require_same_template_names(self) -> None:
        """Refuse to rename the templates under a running cluster. Ray replaces a node whose template's name changes."""
        for node_type in self.types:
            former = _former_name(node_type.template)
            if self._default_version(former) and not self._default_version(node_type.template):
                require(
                    not self._zones_in_use(),
                    f"nodes are running on the launch template {former}, and under its new name `ray up` would "
                    "replace the head and delete its disk; keep the old names in the file, or fetch your runs and "
                    "run `ray down` first",
                )

    def _zones_in_use(self) -> set[str]:
        """Return the zones in which nodes run."""
        zones = set()
        for vpc in self._find("vpc", NAME):
            filters = _filters({"vpc-id": [vpc], "instance-state-name": ["pending", "running"]})
            for reservation in self.ec2.describe_instances(Filters=filters)["Reservations"]:
                zones |= {node["Placement"]["AvailabilityZone"] for node in reservation["Instances"]}
        return zones

    def _node_type(self, name: str, entry: Json) -> NodeType:
        config = entry["node_config"]
        require("LaunchTemplate" in config, f"the node type {name} has no LaunchTemplate; name one as the others do")
        (details,) = self.ec2.describe_instance_types(InstanceTypes=[config["InstanceType"]])["InstanceTypes"]
        network = details["NetworkInfo"]
        cards = range(0)
        if "GpuInfo" in details and network["EfaSupported"]:
            count = network["MaximumNetworkCards"]
            cards = range(count - network["EfaInfo"]["MaximumEfaInterfaces"], count)
        return NodeType(name, config, config["LaunchTemplate"]["LaunchTemplateName"], cards)

    def _require_zone(self) -> None:
        offered = []
        for node_type in self.types:
            filters = _filters({"instance-type": [node_type.config["InstanceType"]]})
            offerings = self.ec2.describe_instance_type_offerings(LocationType="availability-zone", Filters=filters)
            offered.append({offering["Location"] for offering in offerings["InstanceTypeOfferings"]})
        zones = sorted(set.intersection(*offered))
        require(zones, "no zone of this region offers all the instance types; change them, or the region")
        require(
            self.zone in zones,
            f"{self.zone} does not offer all the instance types; set availability_zone to one of: {', '.join(zones)}",
        )

    def _templates(self) -> dict[str, range]:
        """Return the network cards that take an EFA, by launch template."""
        templates: dict[str, range] = {}
        for node_type in self.types:
            require(
                templates.setdefault(node_type.template, node_type.efa_cards) == node_type.efa_cards,
                f"the node type {node_type.name} needs other interfaces than one with the same launch template; "
                "give it a LaunchTemplateName of its own",
            )
        return templates

    def _image(self) -> str:
        """Return the templates' image, so that the driver never changes under a cluster, or else the newest."""
        for name in self._template_names():
            if version := self._default_version(name):
                return version["LaunchTemplateData"]["ImageId"]
        images = self.ec2.describe_images(Owners=["amazon"], Filters=_filters({"name": [IMAGE]}))["Images"]
        require(images, f"this region has no image named {IMAGE}; choose another region")
        return max(images, key=lambda image: image["CreationDate"])["ImageId"]

    def _subnet(self, vpc: str, role: str, **route_target: str) -> str:
        """Return the id of a subnet whose default route leads to `route_target`, and make it if there is none."""
        taken = len(self.ec2.describe_subnets(Filters=_filters({"vpc-id": [vpc]}))["Subnets"])
        block = f"10.77.{16 * taken}.0/20"
        subnet = self._ensure(
            "subnet", f"{NAME}-{role}-{self.zone}", VpcId=vpc, AvailabilityZone=self.zone, CidrBlock=block
        )
        # Ray refuses a subnet without this, even one whose nodes get no public address.
        self.ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": True})
        table = self._ensure("route-table", f"{NAME}-{role}", VpcId=vpc)
        (details,) = self.ec2.describe_route_tables(RouteTableIds=[table])["RouteTables"]
        route = {"RouteTableId": table, "DestinationCidrBlock": ANYWHERE, **route_target}
        if any(known.get("DestinationCidrBlock") == ANYWHERE for known in details["Routes"]):
            self.ec2.replace_route(**route)
        else:
            self.ec2.create_route(**route)
        if not any(association.get("SubnetId") == subnet for association in details["Associations"]):
            self.ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        return subnet

    def _security_group(self, vpc: str) -> str:
        group = self._ensure("security-group", NAME, GroupName=NAME, Description="Nodes of Clawtree", VpcId=vpc)
        members = {"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": group}]}
        ssh = {"IpProtocol": "tcp", "FromPort": 22, "ToPort": 22, "IpRanges": [{"CidrIp": ANYWHERE}]}
        (details,) = self.ec2.describe_security_groups(GroupIds=[group])["SecurityGroups"]
        if not details["IpPermissions"]:  # Rules that the user has narrowed stay as they are.
            self.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[members, ssh])
        # EFA's traffic is not IP, so the default rule for all addresses does not let it out.
        with tolerating("InvalidPermission.Duplicate"):
            self.ec2.authorize_security_group_egress(GroupId=group, IpPermissions=[members])
        return group

    def _placement_group(self) -> str:
        name = f"{NAME}-{self.zone}"
        with tolerating("InvalidPlacementGroup.Duplicate"):
            self.ec2.create_placement_group(GroupName=name, Strategy="cluster")
        return name

    def _nat_gateway(self, vpc: str, subnet: str) -> str:
        if not self._nat_gateways(vpc):
            print("Starting a NAT gateway, which takes a few minutes.")
            address = self._ensure("elastic-ip", NAME, Domain="vpc")
            self.ec2.create_nat_gateway(
                SubnetId=subnet, AllocationId=address, TagSpecifications=_tags("natgateway", NAME)
            )
        gateway = _wait_until_listed(lambda: self._nat_gateways(vpc))
        self.ec2.get_waiter("nat_gateway_available").wait(NatGatewayIds=[gateway])
        return gateway

    def _nat_gateways(self, vpc: str, *more_states: str) -> list[str]:
        filters = _filters({"vpc-id": [vpc], "state": ["pending", "available", *more_states]})
        return [gateway["NatGatewayId"] for gateway in self.ec2.describe_nat_gateways(Filter=filters)["NatGateways"]]

    def _write_template(self, name: str, data: Json) -> None:
        """Make a launch template, or give it a new default version if its data has changed."""
        digest = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
        content = {"LaunchTemplateName": name, "LaunchTemplateData": data, "VersionDescription": digest}
        current = self._default_version(name)
        if current is None:
            self.ec2.create_launch_template(**content)
        elif current.get("VersionDescription") != digest:
            number = self.ec2.create_launch_template_version(**content)["LaunchTemplateVersion"]["VersionNumber"]
            self.ec2.modify_launch_template(LaunchTemplateName=name, DefaultVersion=str(number))

    def _default_version(self, template: str) -> Json | None:
        with tolerating("InvalidLaunchTemplateName.NotFoundException"):
            versions = self.ec2.describe_launch_template_versions(LaunchTemplateName=template, Versions=["$Default"])
            return versions["LaunchTemplateVersions"][0]
        return None

    def _ensure(self, kind: str, name: str, **properties: Any) -> str:
        """Return the id of the resource with this name, and make it if there is none."""
        if not self._find(kind, name):
            create = getattr(self.ec2, _KINDS[kind][0])
            create(**properties, TagSpecifications=_tags(kind, name))
        return _wait_until_listed(lambda: self._find(kind, name))

    def _find(self, kind: str, name: str) -> list[str]:
        _, describe, list_key, id_key = _KINDS[kind]
        found = getattr(self.ec2, describe)(Filters=_filters({"tag:Name": [name]}))[list_key]
        return [resource[id_key] for resource in found]


@contextmanager
def tolerating(code: str) -> Iterator[None]:
    """Ignore the AWS error with this code."""
    try:
        yield
    except ClientError as error:
        if error.response["Error"]["Code"] != code:
            raise


def _former_name(template: str) -> str:
    """Return a launch template's name from when this script lay in docs/. The name says which script makes it."""
    return template.replace("(run-clusters/", "(run-docs/clusters/")


def _interfaces(subnet: str, group: str, efa_cards: range) -> list[Json]:
    """Return one interface for IP, and then the EFAs, which need no address."""
    common = {"SubnetId": subnet, "Groups": [group], "DeleteOnTermination": True}
    efas = [{"NetworkCardIndex": card, "DeviceIndex": 1, "InterfaceType": "efa-only", **common} for card in efa_cards]
    primary = {"NetworkCardIndex": 0, "DeviceIndex": 0, **common}
    if not efas:
        primary["AssociatePublicIpAddress"] = True
    return [primary, *efas]


def _wait_until_listed(find: Callable[[], list[str]]) -> str:
    """Wait for a new resource, which EC2 may list only after some seconds."""
    deadline = time.monotonic() + 120
    while not (found := find()):
        require(time.monotonic() < deadline, "EC2 does not list a resource that it has made; run this again")
        time.sleep(1)
    return found[0]


def _filters(values: dict[str, list[str]]) -> list[Json]:
    return [{"Name": name, "Values": allowed} for name, allowed in values.items()]


def _tags(kind: str, name: str) -> list[Json]:
    return [{"ResourceType": kind, "Tags": [{"Key": "Name", "Value": name}]}]


def _drop_rays_cache(templates: set[str]) -> None:
    """Make the next `ray up` read the templates, of which it keeps a copy."""
    for path in Path(tempfile.gettempdir()).glob("ray-config-*"):
        with suppress(PermissionError):  # Another user's.
            if any(name in path.read_text() for name in templates):
                path.unlink()


def _read_cluster(file: Path) -> Json:
    try:
        cluster = yaml.safe_load(read_text(file))
        usable = cluster["provider"]["type"] == "aws" and cluster["provider"]["availability_zone"]
    except (yaml.YAMLError, KeyError, TypeError):
        usable = False
    require(usable, f"{file} is no cluster file for AWS with an availability_zone; start from cluster.yaml")
    return cluster


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path, default="cluster.yaml")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--remove", action="store_true", help="remove what costs money, after `ray down`")
    action.add_argument("--check", action="store_true", help="on the head: see that it may start each node type")
    arguments = parser.parse_args()
    try:
        cluster = _read_cluster(arguments.file)
        account = Account(cluster)
        if arguments.check:
            account.check()
            return
        _drop_rays_cache({node_type.template for node_type in account.types})
        if arguments.remove:
            account.remove()
        else:
            account.prepare()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except (BotoCoreError, ClientError) as error:
        sys.exit(f"Error from AWS: {error}")


if __name__ == "__main__":
    main()
