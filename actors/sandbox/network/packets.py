"""Reading and writing IPv4 and IPv6 packets. Addresses are their packed bytes."""

import struct
from typing import NamedTuple

ICMP = 1
TCP = 6
UDP = 17
ICMP_V6 = 58
SYN = 0x02
RST = 0x04
ACK = 0x10

_LEAST_HEADER = {TCP: 20, UDP: 8, ICMP: 8, ICMP_V6: 8}
_CHECKSUM_AT = {TCP: 16, UDP: 6, ICMP: 2, ICMP_V6: 2}
_FRAGMENT = 0x3FFF
_HOPS = 64
_PORTS = struct.Struct("!HH")


class Packet(NamedTuple):
    """A packet as it was read, with the fields that route it."""

    data: bytes
    source: bytes
    destination: bytes
    protocol: int
    start: int
    """The offset of the transport header."""

    @property
    def ports(self) -> tuple[int, int]:
        """The source and destination ports of TCP or UDP."""
        source, destination = _PORTS.unpack_from(self.data, self.start)
        return source, destination

    @property
    def flags(self) -> int:
        return self.data[self.start + 13]

    @property
    def sequence(self) -> int:
        return int.from_bytes(self.data[self.start + 4 : self.start + 8])


def parse(data: bytes) -> Packet | None:
    """Return a TCP, UDP or ICMP packet, or `None` for a fragment, another protocol or anything malformed."""
    if len(data) >= 20 and 0x45 <= data[0] <= 0x4F and not int.from_bytes(data[6:8]) & _FRAGMENT:
        packet = Packet(data, data[12:16], data[16:20], data[9], start=4 * (data[0] & 0xF))
    elif len(data) >= 40 and data[0] >> 4 == 6:
        packet = Packet(data, data[8:24], data[24:40], data[6], start=40)
    else:
        return None
    if packet.protocol not in _LEAST_HEADER or len(data) < packet.start + _LEAST_HEADER[packet.protocol]:
        return None
    return packet


def turned_around(packet: Packet, source_port: int, destination_port: int) -> bytearray:
    """Return a TCP packet with its addresses swapped and with new ports.

    A swap changes no checksum, so only the ports' share of it is computed anew (RFC 1624).
    """
    data = bytearray(packet.data)
    addresses_at = 12 if len(packet.source) == 4 else 8
    data[addresses_at : addresses_at + 2 * len(packet.source)] = packet.destination + packet.source
    _PORTS.pack_into(data, packet.start, source_port, destination_port)
    at = packet.start + _CHECKSUM_AT[TCP]
    checksum = int.from_bytes(data[at : at + 2]) + sum(packet.ports) - source_port - destination_port
    data[at : at + 2] = (checksum % 0xFFFF).to_bytes(2)
    return data


def refusal(syn: Packet) -> bytes:
    """Return the reset that refuses a connection."""
    source_port, destination_port = syn.ports
    acknowledged = (syn.sequence + 1) % (1 << 32)
    segment = struct.pack("!HHIIBB6x", destination_port, source_port, 0, acknowledged, 5 << 4, RST | ACK)
    return reply(syn, segment)


def udp_reply(request: Packet, payload: bytes) -> bytes:
    source_port, destination_port = request.ports
    return reply(request, struct.pack("!HHH2x", destination_port, source_port, 8 + len(payload)) + payload)


def reply(request: Packet, segment: bytes) -> bytes:
    """Return the packet that carries a segment, whose checksum is still 0, back to a request's sender."""
    addresses = request.destination + request.source
    pseudo_header = b"" if request.protocol == ICMP else addresses + _PORTS.pack(request.protocol, len(segment))
    at = _CHECKSUM_AT[request.protocol]
    segment = segment[:at] + _checksum(pseudo_header + segment) + segment[at + 2 :]
    if len(request.source) == 16:
        return struct.pack("!IHBB", 6 << 28, len(segment), request.protocol, _HOPS) + addresses + segment
    header = struct.pack("!BxH4xBB", 0x45, 20 + len(segment), _HOPS, request.protocol)
    return header + _checksum(header + addresses) + addresses + segment


def _checksum(data: bytes) -> bytes:
    """Return the internet checksum. A sum of 16-bit words with carries is the whole number modulo 0xFFFF."""
    number = int.from_bytes(data) << 8 * (len(data) % 2)
    return (0xFFFF - number % 0xFFFF).to_bytes(2)
