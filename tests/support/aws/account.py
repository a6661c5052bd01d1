"""An AWS account on moto that checks rights, with a laptop and a head that each use their own."""

import json
import os
import runpy
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import boto3
import yaml
from ray.autoscaler._private import commands
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE

from tests.support.aws.moto import REGION, control

ROOT = Path(__file__).parents[3]
# The rights that the manual asks for.
_LAPTOP_POLICY = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": ["ec2:*", "iam:*"], "Resource": "*"}],
}
_ROLE = "ray-autoscaler-v1"


class Account:
    def __init__(self, port, folder):
        self._port = port
        self.file = folder / "cluster.yaml"
        self.file.write_text((ROOT / "cluster.yaml").read_text())
        control(port, "reset-auth", "inf")
        control(port, "reset")
        iam = boto3.Session().client("iam")
        iam.create_user(UserName="laptop")
        iam.put_user_policy(UserName="laptop", PolicyName="manual", PolicyDocument=json.dumps(_LAPTOP_POLICY))
        self._laptop_key = iam.create_access_key(UserName="laptop")["AccessKey"]
        self.ec2 = boto3.Session(self._laptop_key["AccessKeyId"], self._laptop_key["SecretAccessKey"]).client("ec2")
        control(port, "reset-auth", "0")

    def edit(self, old, new):
        text = self.file.read_text()
        assert old in text
        self.file.write_text(text.replace(old, new))

    def laptop(self):
        return _signing_with(self._laptop_key)

    def head(self):
        """Sign with the role that Ray has made for the head, as EC2 would hand it to that instance."""
        with self.unchecked():
            role = boto3.Session().client("iam").get_role(RoleName=_ROLE)["Role"]["Arn"]
            key = boto3.Session().client("sts").assume_role(RoleArn=role, RoleSessionName="head")["Credentials"]
        return _signing_with(key)

    @contextmanager
    def unchecked(self):
        control(self._port, "reset-auth", "inf")
        yield
        control(self._port, "reset-auth", "0")

    def prepare(self, *options):
        with self.laptop():
            prepare_aws(self.file, *options)

    def bootstrap(self):
        """Do what `ray up` does before it starts the head, and return the configuration that results."""
        with self.laptop(), mock.patch("ray.autoscaler._private.aws.config.time"):  # It waits 30 s for a real IAM.
            return commands._bootstrap_config(yaml.safe_load(self.file.read_text()))

    def launch(self, config, node_type):
        """Start a node through Ray's provider, and describe it."""
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        node_config = config["available_node_types"][node_type]["node_config"]
        if node_type == config["head_node_type"]:
            node_config = config["head_node"] | node_config
        (instance,) = provider.create_node(node_config, {TAG_RAY_USER_NODE_TYPE: node_type}, 1)
        assert provider.non_terminated_nodes({TAG_RAY_USER_NODE_TYPE: node_type}) == [instance]
        return self.ec2.describe_instances(InstanceIds=[instance])["Reservations"][0]["Instances"][0]


def prepare_aws(*words):
    script = ROOT / "clusters/prepare_aws.py"
    with mock.patch.object(sys, "argv", [str(word) for word in (script, *words)]):
        runpy.run_path(str(script), run_name="__main__")


@contextmanager
def _signing_with(key):
    names = {
        "AccessKeyId": "AWS_ACCESS_KEY_ID",
        "SecretAccessKey": "AWS_SECRET_ACCESS_KEY",
        "SessionToken": "AWS_SESSION_TOKEN",
    }
    with mock.patch.dict(os.environ, {names[name]: key[name] for name in names if name in key}):
        boto3.setup_default_session(region_name=REGION)
        utils.resource_cache.cache_clear()
        utils.client_cache.cache_clear()
        try:
            yield
        finally:
            boto3.DEFAULT_SESSION = None
