"""Other choices that the protocol allows. No rule may fail any of them."""

import time
from typing import Literal

from stack import Qp, Stack
from variants import style
from wire import Packet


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
class BigEndian(Qp):
    """Keeps the words of atomics in network order."""

    byte_order: Literal["little", "big"] = "big"


@style
class Minimal(Stack):
    """Offers only WRITE and READ, at one MTU, as many FPGA stacks do."""

    mtus, max_rd_atomic, features = [4096], 1, "requester responder rc write read".split()
