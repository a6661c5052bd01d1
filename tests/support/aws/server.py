"""moto's server, with the placement groups that it lacks. moto's own environment runs this file."""

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response
from moto.server import main


def groups(request):
    return vars(request.ec2_backend).setdefault("placement_groups", {})


def create_placement_group(request):
    name = request._get_param("GroupName")
    if name in groups(request):
        raise EC2ClientError("InvalidPlacementGroup.Duplicate", f"The placement group {name} exists")
    groups(request)[name] = {"GroupName": name, "Strategy": request._get_param("Strategy")}
    return ActionResult({"PlacementGroup": groups(request)[name]})


def describe_placement_groups(request):
    return ActionResult({"PlacementGroups": list(groups(request).values())})


EC2Response.create_placement_group = create_placement_group
EC2Response.describe_placement_groups = describe_placement_groups
main()
