#!/usr/bin/python3
"""judge.py FILE: checks each RoCEv2 packet of an Ethernet capture with tshark and scapy.

Exits 1 at the first packet that tshark finds malformed, that the two read differently, or whose
ICRC is wrong. Otherwise prints tshark's reading of each packet as a line of NAME=NUMBER words.
"""

import subprocess
import sys
import zlib

from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

ETHERNET, UDP, ICRC = 14, 8, 4

# Our name for each field, and tshark's.
FIELDS = {
    "ip_version": "ip.version",
    "ip_id": "ip.id",
    "opcode": "infiniband.bth.opcode",
    "solicited": "infiniband.bth.se",
    "pad": "infiniband.bth.padcnt",
    "version": "infiniband.bth.tver",
    "pkey": "infiniband.bth.p_key",
    "qpn": "infiniband.bth.destqp",
    "ack_request": "infiniband.bth.a",
    "psn": "infiniband.bth.psn",
    "dma_length": "infiniband.reth.dmalen",
    "syndrome": "infiniband.aeth.syndrome",
    "qkey": "infiniband.deth.q_key",
    "immediate": "infiniband.immdt",
    "operand": "infiniband.atomiceth.swapdt",
    "compare": "infiniband.atomiceth.cmpdt",
    "original": "infiniband.atomicacketh.origremdt",
    "padded_payload": "data.len",
    "icrc": "infiniband.invariant.crc",
    "severity": "_ws.expert.severity",
}

# scapy's name for each BTH field that both read.
SCAPY_FIELDS = {
    "opcode": "opcode",
    "solicited": "solicited",
    "pad": "padcount",
    "version": "version",
    "pkey": "pkey",
    "qpn": "dqpn",
    "ack_request": "ackreq",
    "psn": "psn",
    "icrc": "icrc",
}

# By IP version: the header's length, and by offset the bits that routers may change.
IP_HEADERS = {
    4: (20, {1: 0xFF, 8: 0xFF, 10: 0xFF, 11: 0xFF}),
    6: (40, {0: 0x0F, 1: 0xFF, 2: 0xFF, 3: 0xFF, 7: 0xFF}),
}

TSHARK_WARNING = 0x00600000

Reading = dict[str, int]


def tshark(*arguments: str) -> list[list[str]]:
    output = subprocess.run(["tshark", *arguments], check=True, stdout=subprocess.PIPE, text=True)
    return [line.split("\t") for line in output.stdout.splitlines()]


def parse(name: str, text: str) -> int:
    # A field can occur more than once. The immediate is the one that prints as bare hexadecimal.
    return max(int(part, 16 if name == "immediate" else 0) for part in text.split(","))


def read_with_tshark(path: str) -> list[Reading]:
    arguments = ["-n", "-r", path, "-T", "fields"]
    # Soft-RoCE sends no UDP checksum on IPv6, which RoCEv2 allows.
    arguments += ["-o", "udp.ignore_ipv6_zero_checksum:TRUE"]
    # Payloads are random bytes, in which tshark would go looking for other protocols.
    for table, protocol, *_ in tshark("-G", "heuristic-decodes"):
        if table == "infiniband.payload":
            arguments += ["--disable-protocol", protocol]
    for field in FIELDS.values():
        arguments += ["-e", field]
    return [
        {name: parse(name, text) for name, text in zip(FIELDS, row, strict=True) if text}
        for row in tshark(*arguments)
    ]


def compute_icrc(ip_packet: bytes) -> bytes:
    """scapy computes this for IPv4 only, where the two are checked against each other."""
    header, variant_bits = IP_HEADERS[ip_packet[0] >> 4]
    masked = bytearray(ip_packet[:-ICRC])
    for offset, bits in variant_bits.items():
        masked[offset] |= bits
    masked[header + 6 : header + UDP] = b"\xff\xff"  # the UDP checksum
    masked[header + UDP + 4] = 0xFF  # the BTH's congestion bits
    return zlib.crc32(b"\xff" * 8 + masked).to_bytes(ICRC, "little")


def find_fault(frame: bytes, reading: Reading) -> str | None:
    bth = Ether(frame).getlayer(BTH)
    if bth is None or "opcode" not in reading:
        return "not RoCEv2"
    if reading.get("severity", 0) >= TSHARK_WARNING:
        return "tshark finds it malformed"
    for name, scapy_name in SCAPY_FIELDS.items():
        if reading.get(name) != bth.getfieldval(scapy_name):
            return f"tshark and scapy disagree on {name}"
    if reading["version"] != 0 or reading.get("padded_payload", 0) % 4:
        return "wrong header version or padding"
    if compute_icrc(frame[ETHERNET:]) != frame[-ICRC:]:
        return "wrong ICRC"
    if reading["ip_version"] == 4 and bth.compute_icrc(b"") != frame[-ICRC:]:
        return "wrong ICRC according to scapy"
    return None


def main(path: str) -> None:
    frames = [frame for frame, _ in RawPcapReader(path)]
    if not frames:
        sys.exit(f"{path} holds no packets")
    for number, (frame, reading) in enumerate(zip(frames, read_with_tshark(path), strict=True), 1):
        if fault := find_fault(frame, reading):
            sys.exit(f"packet {number}: {fault}\n{reading}\n{frame.hex()}")
        reading["payload"] = reading.pop("padded_payload", 0) - reading["pad"]
        print(*(f"{name}={value}" for name, value in reading.items()))


if __name__ == "__main__":
    main(sys.argv[1])
