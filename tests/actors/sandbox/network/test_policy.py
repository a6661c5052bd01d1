"""The filter's decisions. Nothing here opens a socket."""

import random
import struct
from ipaddress import IPv4Address, ip_address, ip_interface

import pytest

from clawtree.actors.sandbox.network import packets
from clawtree.actors.sandbox.network.policy import Filter, Policy
from clawtree.actors.sandbox.settings import SandboxSettings
from clawtree.core.errors import InputError

NODE = [ip_interface("10.0.0.5/24"), ip_interface("11.9.0.2/24")]


def permits(address, names=(), port=80, **policy):
    return Filter(Policy(public=True, **policy), NODE).permits(ip_address(address), names, port)


def test_no_address_is_public_that_the_standard_library_calls_special():
    chance = random.Random(0)
    addresses = [IPv4Address(chance.getrandbits(32)) for _ in range(3000)]
    special = [each for each in addresses if not each.is_global or each.is_multicast]
    assert len(special) > 100
    for address in special:
        carriers = [f"::ffff:{address}", f"64:ff9b::{address}", f"::{address}", (0x2002 << 112) | int(address) << 80]
        assert not any(map(permits, [address, *carriers]))
    assert all(map(permits, ["11.1.0.1", "2a11::1", "64:ff9b::11.1.0.1"]))
    assert not any(map(permits, ["::1", "fe80::7", "fc00::7", "ff02::7", "2001::7"]))


@pytest.mark.parametrize("address", ["10.0.0.5", "127.0.0.1", "0.0.0.0", "::", "::1", "::ffff:10.0.0.5"])
def test_no_range_or_pattern_opens_the_node(address):
    listed = ["0.0.0.0/0", "::/0", "*.site.org"]
    assert permits("10.0.0.6", listed=listed)
    assert not permits(address, ["node.site.org"], listed=listed)


@pytest.mark.parametrize(
    "entry", ["10.0.0.5:81", " Mirror.Site.org.:81 ", "http://user:word@mirror.site.org:81/simple/"]
)
def test_a_listed_host_is_read_as_people_write_it(entry):
    assert [permits("10.0.0.5", ["mirror.site.org"], port, listed=[entry]) for port in (81, 80)] == [True, False]


@pytest.mark.parametrize("entry", ["", "*", "10.0.0", "10.0.0.1/33", "a b", "mirror:0", "mirror:99999", "a,b"])
def test_a_bad_entry_is_refused(entry):
    with pytest.raises(InputError, match="network_allow holds"):
        SandboxSettings(network_allow=[entry])


@pytest.mark.parametrize("url", ["proxy:3128", "socks5://user:secret@proxy", "http://proxy:port"])
def test_a_bad_proxy_is_refused_without_its_password(url):
    with pytest.raises(InputError, match="not the URL of an HTTP proxy") as error:
        SandboxSettings(network_proxy=url)
    assert "secret" not in str(error.value)


def test_a_packet_that_is_turned_around_keeps_a_right_checksum():
    chance = random.Random(0)
    for size in (4, 16) * 500:
        request = packets.Packet(b"", chance.randbytes(size), chance.randbytes(size), packets.TCP, 0)
        segment = chance.randbytes(16) + bytes(2) + chance.randbytes(chance.randrange(2, 40))
        ports = [chance.getrandbits(16) for _ in range(2)]
        turned = packets.parse(bytes(packets.turned_around(packets.parse(packets.reply(request, segment)), *ports)))
        assert (turned.source, turned.destination, list(turned.ports)) == (request.source, request.destination, ports)
        summed = turned.source + turned.destination + struct.pack("!HH", packets.TCP, len(segment))
        summed += turned.data[turned.start :] + bytes(len(segment) % 2)
        assert sum(word for (word,) in struct.iter_unpack("!H", summed)) % 0xFFFF == 0
