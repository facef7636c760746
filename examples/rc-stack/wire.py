"""RoCEv2's RC packets over IPv4, and their ICRC."""

import socket
import struct
import zlib
from dataclasses import dataclass
from enum import IntEnum

PORT = 4791
PSN_SPACE = 1 << 24

# The AETH's syndromes. An ACK adds a credit code, and an RNR NAK a timer's.
ACK, RNR_NAK, NAK_SEQUENCE, NAK_INVALID, NAK_ACCESS, NAK_OPERATION = 0x00, 0x20, 0x60, 0x61, 0x62, 0x63
NO_CREDITS = 31


class Op(IntEnum):
    SEND_FIRST = 0
    SEND_MIDDLE = 1
    SEND_LAST = 2
    SEND_LAST_IMM = 3
    SEND_ONLY = 4
    SEND_ONLY_IMM = 5
    WRITE_FIRST = 6
    WRITE_MIDDLE = 7
    WRITE_LAST = 8
    WRITE_LAST_IMM = 9
    WRITE_ONLY = 10
    WRITE_ONLY_IMM = 11
    READ_ONLY = 12
    RESPONSE_FIRST = 13
    RESPONSE_MIDDLE = 14
    RESPONSE_LAST = 15
    RESPONSE_ONLY = 16
    ACK_ONLY = 17
    ORIGINAL_ONLY = 18
    SWAP_ONLY = 19
    ADD_ONLY = 20

    @staticmethod
    def of(kind: str, starts: bool, ends: bool, has_immediate: bool = False) -> "Op":
        position = [["MIDDLE", "LAST"], ["FIRST", "ONLY"]][starts][ends]
        return Op[f"{kind}_{position}{'_IMM' if has_immediate and ends else ''}"]

    @property
    def kind(self) -> str:
        return self.name.split("_")[0]

    @property
    def starts(self) -> bool:
        return "FIRST" in self.name or "ONLY" in self.name

    @property
    def ends(self) -> bool:
        return "LAST" in self.name or "ONLY" in self.name

    @property
    def has_immediate(self) -> bool:
        return self.name.endswith("IMM")

    @property
    def is_response(self) -> bool:
        return self.kind in ("RESPONSE", "ACK", "ORIGINAL")

    def headers(self) -> tuple[str, list[str]]:
        """The layout of what follows the BTH, and the names of its fields."""
        present = [
            (self.kind in ("WRITE", "READ") and self.starts, "QII", ["address", "rkey", "length"]),
            (self.kind in ("SWAP", "ADD"), "QIQQ", ["address", "rkey", "swap_or_add", "compare"]),
            (self.is_response and self != Op.RESPONSE_MIDDLE, "I", ["aeth"]),
            (self.kind == "ORIGINAL", "Q", ["original"]),
            (self.has_immediate, "I", ["immediate"]),
        ]
        headers = [(layout, names) for is_there, layout, names in present if is_there]
        return ">" + "".join(layout for layout, _ in headers), [name for _, names in headers for name in names]


@dataclass
class Packet:
    op: Op
    psn: int
    payload: bytes = b""
    dest_qp: int = 0
    pkey: int = 0xFFFF
    ack_request: bool = False
    solicited: bool = False
    address: int = 0
    rkey: int = 0
    length: int = 0
    swap_or_add: int = 0
    compare: int = 0
    aeth: int = 0
    original: int = 0
    immediate: int = 0

    @property
    def syndrome(self) -> int:
        return self.aeth >> 24

    def encode(self) -> bytes:
        """All but the ICRC. The MigReq bit is set, as on a QP with no alternate path."""
        pad, (layout, names) = -len(self.payload) % 4, self.op.headers()
        flags, psn = self.solicited << 7 | 1 << 6 | pad << 4, self.ack_request << 31 | self.psn % PSN_SPACE
        bth = struct.pack(">BBHII", self.op, flags, self.pkey, self.dest_qp, psn)
        return bth + struct.pack(layout, *(getattr(self, name) for name in names)) + self.payload + bytes(pad)

    @staticmethod
    def decode(data: bytes) -> "Packet | None":
        """There is none if it is too short, of another version, or not RC."""
        try:
            code, flags, pkey, dest_qp, psn = struct.unpack_from(">BBHII", data)
            packet = Packet(Op(code), psn % PSN_SPACE, b"", dest_qp & 0xFFFFFF, pkey, psn >> 31 == 1, flags >> 7 == 1)
            layout, names = packet.op.headers()
            vars(packet).update(zip(names, struct.unpack_from(layout, data, 12)))
        except (struct.error, ValueError):
            return None
        packet.payload = data[12 + struct.calcsize(layout) : len(data) - (flags >> 4 & 3)]
        return None if flags & 0x0F else packet


def icrc(source: tuple[str, int], destination: str, data: bytes) -> bytes:
    """It covers the IP and UDP headers, with ones for the fields that a router may change.

    A socket shows neither the IPv4 ID nor DF. The tester sends ID 0 with DF set, and so does this stack.
    """
    length, addresses = 8 + len(data) + 4, socket.inet_aton(source[0]) + socket.inet_aton(destination)
    ip = struct.pack(">BBHHHBBH", 0x45, 0xFF, 20 + length, 0, 0x4000, 0xFF, socket.IPPROTO_UDP, 0xFFFF) + addresses
    udp = struct.pack(">HHHH", source[1], PORT, length, 0xFFFF)
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + ip + udp + data[:4] + b"\xff" + data[5:]))


def nearest(psn: int, reference: int) -> int:
    """The stack counts PSNs without wrapping. This is the count with these low 24 bits that is nearest to another."""
    half = PSN_SPACE // 2
    return reference + (psn - reference + half) % PSN_SPACE - half
