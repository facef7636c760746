#!/usr/bin/python3
"""mirror.py FILE...: writes each RoCEv2 capture again, as real networks would deliver it.

Each form goes to FILE.FORM, and holds the same transport packets at the same times.
"""

import struct
import sys
import zlib
from collections.abc import Callable

from scapy.contrib.erspan import ERSPAN_II, ERSPAN_III, ERSPAN_PlatformSpecific
from scapy.layers.inet import IP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import GRE, Ether
from scapy.layers.vxlan import VXLAN
from scapy.packet import Packet
from scapy.utils import RawPcapReader, RawPcapWriter

ETHERNET, ERF = 1, 197
LINK = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
OUTER = LINK / IP(src="192.0.2.1", dst="192.0.2.2")
OUTER_V6 = LINK / IPv6(src="2001:db8::1", dst="2001:db8::2")
TYPE_II = GRE(proto=0x88BE, seqnum_present=1) / ERSPAN_II(ver=1, session_id=5)
WITH_SUBHEADER = GRE(proto=0x22EB, seqnum_present=1) / ERSPAN_III(ver=2, o=1) / ERSPAN_PlatformSpecific()
OVERLAY = OUTER / UDP(sport=50000, dport=4789) / VXLAN(flags=8, vni=7)


def is_ipv4(frame: bytes) -> bool:
    return frame[14] >> 4 == 4


def udp_start(frame: bytes) -> int:
    return 34 if is_ipv4(frame) else 54


def with_other_port(frame: bytes) -> bytes:
    return frame[: udp_start(frame)] + struct.pack(">H", 61234) + frame[udp_start(frame) + 2 :]


def gids(frame: bytes) -> bytes:
    mapped = bytes(10) + b"\xff\xff"
    return mapped + frame[26:30] + mapped + frame[30:34] if is_ipv4(frame) else frame[22:54]


def transport(frame: bytes) -> bytes:
    """From the BTH up to the ICRC."""
    return frame[udp_start(frame) + 8 : -4]


def icrc(masked_headers: bytes, packet: bytes) -> bytes:
    return struct.pack("<I", zlib.crc32(masked_headers + packet[:4] + b"\xff" + packet[5:]))


def with_grh(frame: bytes) -> bytes:
    packet = transport(frame)
    fixed = struct.pack(">HB", len(packet) + 4, 0x1B)
    masked = b"\xff" * 8 + b"\x6f\xff\xff\xff" + fixed + b"\xff" + gids(frame)
    return b"\x60\x20\x12\x34" + fixed + b"\x40" + gids(frame) + packet + icrc(masked, packet)


def lrh(frame: bytes, next_header: int, length: int) -> bytes:
    """On virtual lane 1. Each LID is the last byte of an address."""
    return struct.pack(">BBHHH", 0x10, next_header, gids(frame)[31], length // 4 + 2, gids(frame)[15])


def local(frame: bytes) -> bytes:
    packet = transport(frame)
    header = lrh(frame, 2, len(packet) + 4)
    return header + packet + icrc(b"\xf0" + header[1:], packet) + b"VC"


def routed(frame: bytes) -> bytes:
    return lrh(frame, 3, len(with_grh(frame))) + with_grh(frame) + b"VC"


def record(kind: int, packet: bytes, before: bytes = b"") -> bytes:
    """An ERF record but for its time. `before` has its extension headers or its padding."""
    return struct.pack(">BBHHH", kind, 4, 16 + len(before + packet), 0, len(packet)) + before + packet


def inside(headers: Packet) -> Callable[[bytes], bytes]:
    return lambda frame: bytes(headers / frame)


def routed_in_gre(frame: bytes) -> bytes:
    return inside(OUTER / GRE(proto=int.from_bytes(frame[12:14], "big")))(frame[14:])


FORMS: dict[str, tuple[int, Callable[[bytes], bytes]]] = {
    "erspan1": (ETHERNET, inside(OUTER / GRE(proto=0x88BE))),
    "erspan2": (ETHERNET, inside(OUTER / TYPE_II)),
    "erspan3": (ETHERNET, inside(OUTER_V6 / GRE(proto=0x22EB) / ERSPAN_III(ver=2))),
    "erspan3-platform": (ETHERNET, inside(OUTER / WITH_SUBHEADER)),
    "gretap": (ETHERNET, inside(OUTER / GRE(proto=0x6558, key_present=1, chksum_present=1))),
    "gre": (ETHERNET, routed_in_gre),
    "vxlan": (ETHERNET, inside(OVERLAY)),
    "nested": (ETHERNET, inside(OUTER / TYPE_II / OVERLAY)),
    "port": (ETHERNET, with_other_port),
    "v1": (ETHERNET, lambda frame: frame[:12] + b"\x89\x15" + with_grh(frame)),
    "erf": (ERF, lambda frame: record(2, frame, bytes(2))),
    "ib": (ERF, lambda frame: record(21, local(frame))),
    "ib-grh": (ERF, lambda frame: record(0x80 | 21, routed(frame), b"\x11" + bytes(7))),
}


def main(path: str) -> None:
    frames = [(about.sec, about.usec, frame) for frame, about in RawPcapReader(path)]
    for name, (link, convert) in FORMS.items():
        with RawPcapWriter(f"{path}.{name}", linktype=link) as out:
            out.write_header(None)
            for second, micros, frame in frames:
                time = struct.pack("<II", (micros << 32) // 1_000_000, second) if link == ERF else b""
                out.write_packet(time + convert(frame), sec=second, usec=micros)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
