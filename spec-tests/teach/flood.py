#!/usr/bin/python3
"""flood.py PAYLOAD PACKETS ARGUMENT...: pipes a long capture into `rdma-emu show - ARGUMENT...`.

One connection writes PAYLOAD bytes a packet, and of each 1,000 frames one is a NAK, two are sent
again and one is an ACK. Standard error is a terminal. After the program's own output, this prints
its peak memory, and whether it drew its progress.
"""

import os
import pty
import struct
import subprocess
import sys
import threading
import zlib
from collections.abc import Iterator

WRITE_ONLY, ACKNOWLEDGE, ACK, NAK = 0x0A, 0x11, 0x1F, 0x60
RAW_IP = 101
ONES = b"\xff"


class Sender:
    """Frames that differ only in their PSN."""

    def __init__(self, source: int, opcode: int, rest: bytes) -> None:
        length = 8 + 12 + len(rest) + 4
        addresses = bytes([10, 0, 0, source, 10, 0, 0, 3 - source])

        def headers(mask: int) -> bytes:
            word = mask * 0x101
            ip = struct.pack("!BBHIBBH", 0x45, mask, 20 + length, 0x4000, mask | 64, 17, word)
            udp = struct.pack("!HHHH", 4791, 4791, length, word)
            bth = struct.pack("!BBHBBH", opcode, 0, 0xFFFF, mask, 0, 0x10 + source)
            return ip + addresses + udp + bth

        self.head = struct.pack("=II", 20 + length, 20 + length) + headers(0)
        self.crc, self.rest = zlib.crc32(ONES * 8 + headers(0xFF)), rest

    def frame(self, psn: int) -> bytes:
        tail = psn.to_bytes(4, "big") + self.rest
        return self.head + tail + zlib.crc32(tail, self.crc).to_bytes(4, "little")


def thousands(payload: int, count: int) -> Iterator[bytes]:
    write = Sender(2, WRITE_ONLY, struct.pack("!QII", 0x1000, 7, payload) + bytes(payload))
    ack, nak = (Sender(1, ACKNOWLEDGE, bytes([syndrome, 0, 0, 0])) for syndrome in (ACK, NAK))
    yield struct.pack("=IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, RAW_IP)
    for turn in range(count):
        end = 996 * (turn + 1)
        frames = [write.frame(psn) for psn in range(end - 996, end)]
        frames += [nak.frame(end - 2), *frames[-2:], ack.frame(end - 1)]
        second, micros = divmod(turn * 1000, 1_000_000)
        yield b"".join(struct.pack("=II", second, micros + n) + f for n, f in enumerate(frames))


def drain(terminal: int, drawn: bytearray) -> None:
    try:
        while text := os.read(terminal, 4096):
            drawn += text
    except OSError:
        pass  # The other end has closed.


def peak_memory(pid: int) -> str:
    with open(f"/proc/{pid}/status", encoding="utf-8") as status:
        return next(line.split()[1] for line in status if line.startswith("VmHWM"))


def main(payload: int, packets: int, arguments: list[str]) -> int:
    (terminal, screen), drawn = pty.openpty(), bytearray()
    command, variables = ["rdma-emu", "show", "-", *arguments], {**os.environ, "TERM": "xterm"}
    reader = threading.Thread(target=drain, args=(terminal, drawn))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=screen, env=variables) as show:
        os.close(screen)
        reader.start()
        assert show.stdin
        show.stdin.writelines(thousands(payload, packets // 1000))
        peak = peak_memory(show.pid)
    reader.join()
    print(f"progress drawn: {b'reading' in drawn}\npeak KiB: {peak}")
    return show.returncode


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
