"""Other choices that the protocol allows. No rule may fail any of them."""

import time
from collections import deque
from dataclasses import replace
from typing import Literal

from endpoint import Completion, Port
from requester import Request
from responder import require
from stack import Qp, Stack
from variants import style
from wire import Op, Packet


@style
class Coalescing(Qp):
    """Waits 5 ms with an ACK, so that one stands for many. Any other answer takes its place."""

    ack_due: float | None = None

    def ack(self) -> None:
        self.ack_due = self.ack_due or time.monotonic() + 0.005

    def nak(self, syndrome: int) -> None:
        self.ack_due = None
        super().nak(syndrome)

    def run_timers(self, now: float) -> float | None:
        if self.ack_due and self.ack_due <= now:
            self.ack_due = None
            super().ack()
        return min(filter(None, [self.ack_due, super().run_timers(now)]), default=None)


@style
class Eager(Qp):
    """Acknowledges every packet, asks for an ACK with each, and gives credits, the first time unasked."""

    def credits(self) -> int:
        return min(len(self.receives), 4)

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        if self.attr.state == "rtr":
            self.ack()

    def take_request(self, packet: Packet) -> None:
        packet.ack_request = True
        super().take_request(packet)

    def send(self, packet: Packet) -> None:
        packet.ack_request = not packet.op.is_response
        super().send(packet)


@style
class LateTimers(Qp):
    """Lets each timer run three times as long, with a floor under the ACK timeout as on some NICs."""

    def ack_timeout(self) -> float | None:
        timeout = super().ack_timeout()
        return timeout and max(3 * timeout, 0.27)

    def rnr_wait(self, code: int) -> float:
        return 3 * super().rnr_wait(code)


@style
class GoBackToStart(Qp):
    """Resends a whole SEND or WRITE, and waits for its timer before it asks again for a READ."""

    def go_back(self) -> None:
        super().go_back()
        if self.requests and not self.requests[0].is_fetch:
            self.cursor = self.requests[0].first

    def take_data(self, psn: int, packet: Packet) -> None:
        if self.acknowledge(psn):
            super().take_data(psn, packet)


@style
class StopAndWait(Qp):
    """Has one packet unacknowledged at a time. The rules that need more are not judged."""

    window = 1


@style
class ReadsInPieces(Qp):
    """Asks for a READ one packet at a time."""

    def may_send(self, request: Request) -> bool:
        return super().may_send(request) and (request.kind != "READ" or self.cursor <= max(self.open, request.first))

    def psns_of(self, request: Request) -> int:
        return 1

    def send(self, packet: Packet) -> None:
        is_read = packet.op == Op.READ_ONLY
        super().send(replace(packet, length=min(packet.length, self.attr.path_mtu)) if is_read else packet)

    def fits(self, request: Request, packet: Packet, offset: int) -> bool:
        if request.kind != "READ":
            return super().fits(request, packet, offset)
        return packet.op == Op.RESPONSE_ONLY and len(packet.payload) == min(request.length - offset, self.attr.path_mtu)


@style
class PerPacketRange(Qp):
    """Holds each packet of a WRITE to the region's bounds as it comes."""

    def store_write(self, first: Packet, payload: bytes) -> None:
        self.reach(first, first.address + self.offset, len(payload))[:] = payload


@style
class Hfi1(Qp):
    """Checks requests no further than Linux's hfi1 driver does, which draws advice."""

    def check_size(self, packet: Packet) -> None:
        require(packet.op.ends or len(packet.payload) == self.attr.path_mtu)

    def check_total(self, first: Packet, packet: Packet) -> None:
        require(self.offset + len(packet.payload) <= first.length)

    def check_access(self, packet: Packet) -> None:
        self.attr.max_dest_rd_atomic = max(self.attr.max_dest_rd_atomic, 1)
        super().check_access(packet)


@style
class SlowCq(Qp):
    """Lets a completion be polled only 30 ms after it is made."""

    def __init__(self, port: Port) -> None:
        super().__init__(port)
        self.held: deque[tuple[float, Completion]] = deque()

    def complete(self, wr_id: int, status: str, **details: int | str) -> None:
        super().complete(wr_id, status, **details)
        self.held.append((time.monotonic() + 0.03, self.port.completions.pop()))

    def run_timers(self, now: float) -> float | None:
        deadline = super().run_timers(now)
        while self.held and self.held[0][0] <= now:
            self.port.completions.append(self.held.popleft()[1])
        return min(filter(None, [self.held[0][0] if self.held else None, deadline]), default=None)


@style
class BigEndian(Qp):
    """Keeps the words of atomics in network order."""

    byte_order: Literal["little", "big"] = "big"


@style
class Minimal(Stack):
    """Offers only WRITE and READ, at one MTU, as many FPGA stacks do."""

    mtus, max_rd_atomic, features = [4096], 1, "requester responder rc write read".split()


@style
class SendOnly(Stack):
    """Offers only SEND, which then carries the data of the rules for ACKs, retries and PSNs."""

    features = "requester responder rc send".split()
