"""The addresses that a sandbox sees. They are the same in every sandbox, and exist nowhere else."""

from ipaddress import IPv4Address, IPv6Address, ip_network

Address = IPv4Address | IPv6Address

SUBNET = ip_network("192.168.127.0/24")
SUBNET_V6 = ip_network("fd63:6c61:7774::/120")
GATEWAY = SUBNET[1]
"""The address that answers DNS. It also stands for the node's loopback, on the ports that the run lists."""
NODE_NAME = "host.docker.internal"
"""The name of `GATEWAY`, as Docker's users know it."""
FIRST_MEMBER = 2
"""The number within both subnets of a sandbox's first container."""
PROXIED_NAMES = ip_network("198.19.0.0/16")
"""The addresses that stand for the names which a site's proxy resolves."""
RESOLV_CONF = f"nameserver {GATEWAY}\n".encode()
