#!/usr/bin/python3
"""capture.py FILE COMMAND...: runs COMMAND and saves the RoCEv2 packets that cross lo.

Meant for a network namespace of its own. The socket is open before the command starts and is
drained after it ends, so there is no sniffer to wait for and no race at either end.
"""

import socket
import struct
import subprocess
import sys
import time

ETH_P_ALL = 0x0003
SOL_PACKET = 263
PACKET_STATISTICS = 6
PACKET_IGNORE_OUTGOING = 23
ROCE_PORT = (4791).to_bytes(2, "big")
SNAP_LENGTH = 1 << 17

# By EtherType: the frame offsets of the IP protocol number and of the UDP header.
OFFSETS = {b"\x08\x00": (23, 34), b"\x86\xdd": (20, 54)}


def is_roce(frame: bytes) -> bool:
    if frame[12:14] not in OFFSETS:
        return False
    protocol, udp = OFFSETS[frame[12:14]]
    return frame[protocol] == socket.IPPROTO_UDP and frame[udp + 2 : udp + 4] == ROCE_PORT


def open_tap() -> socket.socket:
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    # On lo every packet both leaves and arrives.
    tap.setsockopt(SOL_PACKET, PACKET_IGNORE_OUTGOING, 1)
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
    tap.bind(("lo", ETH_P_ALL))
    tap.settimeout(0.05)
    return tap


def main(path: str, command: list[str]) -> int:
    with open_tap() as tap, open(path, "wb") as pcap, subprocess.Popen(command) as process:
        pcap.write(struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, SNAP_LENGTH, 1))
        while True:
            finished = process.poll() is not None
            try:
                frame = tap.recv(SNAP_LENGTH)
            except TimeoutError:
                if finished:
                    break
                continue
            if is_roce(frame):
                seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
                pcap.write(struct.pack("=IIII", seconds, micros, len(frame), len(frame)) + frame)
        _, dropped = struct.unpack("=II", tap.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))
        if dropped:
            sys.exit(f"capture.py: the capture missed {dropped} packets")
        return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
