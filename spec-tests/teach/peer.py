#!/usr/bin/python3
"""peer.py CONDUCT...: plays one side against `rdma-emu serve lost-packet`, with scapy's packets.

The lesson is a SEND of three packets, and the target loses the second. Each CONDUCT is one run:
`correct`, `wrong-icrc`, `skipped-psn` or `missing-resend` as the requester, and `responder`,
`false-ack`, `missing-nak` or `missing-answer` as the responder. Prints a line of JSON for each, with
the target's verdict, its exit status and its diagram.
"""

import json
import socket
import subprocess
import sys

from scapy.compat import raw
from scapy.contrib.roce import AETH, BTH
from scapy.layers.inet import IP, UDP
from scapy.packet import Raw

TARGET, OWN, PORT = "127.91.47.1", "127.91.47.2", 4791
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
QPN, FIRST_PSN = 0x11, 0xFFFFFE
SEND_FIRST, SEND_MIDDLE, SEND_LAST, ACKNOWLEDGE = 0, 1, 2, 17
ACK, NAK_SEQUENCE = 0x1F, 0x60
MESSAGE = [(SEND_FIRST, 1024), (SEND_MIDDLE, 1024), (SEND_LAST, 952)]
HEADERS = 28


def psn_of(index: int) -> int:
    return (FIRST_PSN + index) % (1 << 24)


def seal(source: str, destination: str, transport: BTH) -> bytes:
    """The UDP payload, with the ICRC for the IP header that the kernel gives such a socket."""
    ip = IP(src=source, dst=destination, id=0, flags="DF")
    return bytes(raw(ip / UDP(sport=PORT, dport=PORT) / transport)[HEADERS:])


class Requester:
    def __init__(self, wire: socket.socket, dest_qp: int) -> None:
        self.wire, self.dest_qp = wire, dest_qp

    def send(self, index: int, damaged: bool = False) -> None:
        opcode, length = MESSAGE[index]
        bth = BTH(opcode=opcode, dqpn=self.dest_qp, psn=psn_of(index), ackreq=opcode == SEND_LAST)
        packet = seal(OWN, TARGET, bth / Raw(bytes([index]) * length))
        self.wire.sendto(packet[:-1] + bytes([packet[-1] ^ damaged]), (TARGET, PORT))

    def expect(self, index: int, is_nak: bool) -> None:
        packet = self.wire.recv(1 << 16)
        bth = BTH(packet)
        assert (bth.opcode, bth.dqpn, bth.psn) == (ACKNOWLEDGE, QPN, psn_of(index)), repr(bth)
        syndrome = bth[AETH].syndrome
        assert syndrome == NAK_SEQUENCE if is_nak else syndrome < 0x20, repr(bth)
        bth.icrc = None
        assert seal(TARGET, OWN, bth) == packet, "the target's ICRC is wrong"

    def play(self, conduct: str) -> None:
        if conduct == "wrong-icrc":
            self.send(0, damaged=True)
        self.send(0)
        if conduct != "skipped-psn":
            self.send(1)
        self.send(2)
        self.expect(1, is_nak=True)
        if conduct == "missing-resend":
            return
        if conduct == "skipped-psn":
            # The target has yet to lose its packet.
            self.send(1)
        self.send(1)
        self.send(2)
        self.expect(2, is_nak=False)


class Responder:
    CONDUCTS = ("responder", "false-ack", "missing-nak", "missing-answer")

    def __init__(self, wire: socket.socket, dest_qp: int) -> None:
        self.wire, self.dest_qp = wire, dest_qp

    def answer(self, syndrome: int, psn: int) -> None:
        bth = BTH(opcode=ACKNOWLEDGE, dqpn=self.dest_qp, psn=psn)
        aeth = AETH(syndrome=syndrome, msn=int((syndrome, psn) == (ACK, 2)))
        self.wire.sendto(seal(OWN, TARGET, bth / aeth), (TARGET, PORT))

    def expect(self, *psns: int) -> None:
        for psn in psns:
            bth = BTH(self.wire.recv(1 << 16))
            assert (bth.opcode, bth.dqpn, bth.psn) == (MESSAGE[psn][0], QPN, psn), repr(bth)

    def play(self, conduct: str) -> None:
        self.expect(0, 2)
        if conduct == "missing-nak":
            self.answer(ACK, 0)
            return
        if conduct == "false-ack":
            # It names the PSN that came, in place of the one that is missing.
            self.answer(NAK_SEQUENCE, 2)
            return
        self.answer(NAK_SEQUENCE, 1)
        self.expect(1, 2)
        if conduct != "missing-answer":
            self.answer(ACK, 2)


def run(conduct: str) -> None:
    command = ["rdma-emu", "serve", "lost-packet", "--addr", TARGET, "--idle", "60s"]
    part: type[Requester] | type[Responder]
    part = Responder if conduct in Responder.CONDUCTS else Requester
    if part is Responder:
        # With no ACK timer, the script may be as slow as it likes.
        command += ["--side", "requester", "--set", "timeout=0"]
    elif conduct == "missing-resend":
        # With no ACK timer to wait for, the resend is missing as soon as the script is done.
        command += ["--set", "timeout=0"]
    pipe = subprocess.PIPE
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as wire,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as target,
    ):
        wire.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        wire.bind((OWN, PORT))
        wire.settimeout(30)
        assert target.stdin and target.stdout
        card = json.loads(target.stdout.readline())
        own = {"address": OWN, "qps": [{"qpn": QPN, "psn": FIRST_PSN}]}
        print(json.dumps(own), file=target.stdin, flush=True)
        part(wire, card["qps"][0]["qpn"]).play(conduct)
        verdict, diagram = target.communicate("done\n")
    print(json.dumps({**json.loads(verdict), "status": target.returncode, "diagram": diagram}))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(name)
