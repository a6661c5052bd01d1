"""AWS on loopback: moto's server, and the settings that keep every client from looking anywhere else."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from tests.support.commands import free_port, wait_until

REGION = "us-west-2"
NEWEST_IMAGE = "ami-00000000000000002"
# The ids are made up, and the names are Amazon's. The last is newer, but for another processor.
_IMAGES = {
    "ami-00000000000000001": ("Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20260915", "2026-09-15"),
    NEWEST_IMAGE: ("Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20261027", "2026-10-27"),
    "ami-00000000000000003": (
        "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20261109",
        "2026-11-09",
    ),
}


@contextmanager
def running_moto(**settings):
    """Yield its port."""
    port = free_port()
    images = [{"ami_id": image, "name": name, "creation_date": date} for image, (name, date) in _IMAGES.items()]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as catalogue:
        json.dump(images, catalogue)
        catalogue.flush()
        # -P keeps this folder, and so this file, off its path.
        command = [Path(sys.prefix, "moto/bin/python"), "-P", Path(__file__).with_name("server.py"), "-p", str(port)]
        environment = client_environment(port) | {"MOTO_AMIS_PATH": catalogue.name} | settings
        with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: server.poll() is not None or _listens(port), 120)
                assert server.poll() is None, "moto did not start"
                yield port
            finally:
                server.kill()


def client_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def point_clients_at(port, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in client_environment(port).items():
        monkeypatch.setenv(name, value)


def control(port, action, argument=""):
    """Call moto's own interface, such as `reset`."""
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/moto-api/{action}", argument.encode(), {"Content-Type": "text/plain"}
    )
    urllib.request.urlopen(request, timeout=60).close()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
