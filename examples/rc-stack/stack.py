"""A port with RC QPs, on a UDP socket."""

import socket
import time

from endpoint import Attributes, Completion
from memory import Memory
from requester import Requester
from responder import Responder
from wire import PORT, Packet, icrc

# Python's socket module has no names for these. They make Linux send IPv4 ID 0 with DF set.
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2


class Qp(Requester, Responder):
    def modify(self, attributes: dict[str, object]) -> None:
        """This stack checks no change of state, and so does not declare `states`."""
        vars(self.attr).update(attributes)
        if self.attr.state == "rtr":
            self.start_receiving()
        elif self.attr.state == "rts":
            self.start_sending()

    def take(self, packet: Packet) -> None:
        if packet.op.is_response and self.attr.state == "rts":
            self.take_response(packet)
        elif not packet.op.is_response and self.attr.state in ("rtr", "rts"):
            self.take_request(packet)

    def run_timers(self, now: float) -> float | None:
        """Returns when it next has something to do."""
        if self.deadline is not None and self.deadline <= now:
            self.timer_fired()
        return self.deadline


class Stack:
    mtus = [256, 512, 1024, 2048, 4096]
    max_rd_atomic = 4
    features = "requester responder rc write send read atomic immediate inline sge flags pd".split()

    def __init__(self, address: str, qp_class: type[Qp], memory_class: type[Memory]) -> None:
        self.address, self.qp_class, self.memory_class, self.next_qpn = address, qp_class, memory_class, 0x11
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
        self.socket.bind((address, PORT))
        self.reset()

    def reset(self) -> None:
        self.memory = self.memory_class()
        self.qps: dict[int, Qp] = {}
        self.completions: list[Completion] = []

    def create_qp(self) -> int:
        self.next_qpn += 1
        self.qps[self.next_qpn] = self.qp_class(self)
        return self.next_qpn

    def seal(self, data: bytes, peer: str) -> bytes:
        return data + icrc((self.address, PORT), peer, data)

    def transmit(self, packet: Packet, path: Attributes) -> None:
        self.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, path.traffic_class)
        self.socket.sendto(self.seal(packet.encode(), path.peer), (path.peer, PORT))

    def unseal(self, datagram: bytes, source: tuple[str, int]) -> bytes | None:
        return datagram[:-4] if datagram[-4:] == icrc(source, self.address, datagram[:-4]) else None

    def decode(self, data: bytes) -> Packet | None:
        return Packet.decode(data)

    def find_qp(self, packet: Packet) -> Qp | None:
        return self.qps.get(packet.dest_qp) if packet.pkey & 0x7FFF == 0x7FFF else None

    def receive(self) -> None:
        datagram, source = self.socket.recvfrom(1 << 16)
        data = self.unseal(datagram, source)
        packet = self.decode(data) if data else None
        qp = self.find_qp(packet) if packet else None
        if packet and qp and qp.attr.peer == source[0]:
            qp.take(packet)

    def run_timers(self) -> float | None:
        """Returns how long it may sleep."""
        deadlines = [qp.run_timers(time.monotonic()) for qp in self.qps.values()]
        return min((max(deadline - time.monotonic(), 0) for deadline in deadlines if deadline), default=None)
