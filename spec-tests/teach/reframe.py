#!/usr/bin/python3
"""reframe.py FILE: writes an Ethernet capture again, in the forms that editcap cannot make.

Each goes to FORM.capture, and holds the same packets at the same times.
"""

import struct
import sys
from collections.abc import Callable

from scapy.compat import raw
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import ARP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Ether
from scapy.utils import RawPcapReader, RawPcapWriter

ETHERNET, COOKED, COOKED_V2 = 1, 113, 276
MACS = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}
NOISE = [
    raw(Ether(**MACS) / ARP(hwsrc=MACS["src"], psrc="10.0.0.1")),
    raw(Ether(**MACS) / IP(src="10.0.0.1") / TCP(dport=4791)),
    raw(Ether(**MACS) / IP(src="10.0.0.1") / UDP(sport=4791, dport=53)),
]

# By name: the link type, and the headers for a packet of an EtherType, one for each sighting.
FORMS: dict[str, tuple[int, Callable[[int], list[bytes]]]] = {
    "vlan": (ETHERNET, lambda kind: [raw(Ether(**MACS) / Dot1Q(vlan=7, type=kind))]),
    "qinq": (ETHERNET, lambda kind: [raw(Ether(**MACS) / Dot1AD() / Dot1Q(type=kind))]),
    "cooked": (COOKED, lambda kind: [raw(CookedLinux(proto=kind))]),
    "cooked2": (COOKED_V2, lambda kind: [raw(CookedLinuxV2(proto=kind))]),
    "bridged": (COOKED_V2, lambda kind: [raw(CookedLinuxV2(proto=kind, ifindex=n)) for n in (2, 3)]),
}

Record = tuple[int, int, bytes]


def write(name: str, link: int, records: list[Record], order: str = "<") -> None:
    with RawPcapWriter(f"{name}.capture", linktype=link, endianness=order) as out:
        out.write_header(None)
        for second, micros, frame in records:
            out.write_packet(frame, sec=second, usec=micros)


def block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack(">II", kind, len(body) + 12) + body + struct.pack(">I", len(body) + 12)


def write_big_endian_pcapng(records: list[Record]) -> None:
    with open("big-endian-ng.capture", "wb") as out:
        out.write(block(0x0A0D0D0A, struct.pack(">IHHq", 0x1A2B3C4D, 1, 0, -1)))
        out.write(block(1, struct.pack(">HHI", ETHERNET, 0, 0)))
        for second, micros, frame in records:
            ticks = second * 1_000_000 + micros
            out.write(block(6, struct.pack(">IQII", 0, ticks, len(frame), len(frame)) + frame))


def main(path: str) -> None:
    records = [(about.sec, about.usec, frame) for frame, about in RawPcapReader(path)]
    for name, (link, headers) in FORMS.items():
        framed = [
            (second, micros, header + frame[14:])
            for second, micros, frame in records
            for header in headers(int.from_bytes(frame[12:14], "big"))
        ]
        write(name, link, framed)
    write("big-endian", ETHERNET, records, ">")
    write_big_endian_pcapng(records)
    write("trailer", ETHERNET, [(second, micros, frame + b"FCS!") for second, micros, frame in records])
    write("mixed", ETHERNET, [(s, m, each) for s, m, frame in records for each in [frame, *NOISE]])


if __name__ == "__main__":
    main(sys.argv[1])
