"""The half of a QP that sends requests, and recovers by go-back-N."""

import time
from collections import deque
from dataclasses import dataclass

from endpoint import Endpoint, Port
from memory import Sge
from wire import NAK_ACCESS, NAK_INVALID, NAK_OPERATION, NAK_SEQUENCE, RNR_NAK, Op, Packet, nearest

# For each opcode of a post: the kind of its packets, and the opcode of its completion.
OPCODES = {
    "send": ("SEND", "send"),
    "send_with_imm": ("SEND", "send"),
    "rdma_write": ("WRITE", "rdma_write"),
    "rdma_write_with_imm": ("WRITE", "rdma_write"),
    "rdma_read": ("READ", "rdma_read"),
    "atomic_cmp_and_swp": ("SWAP", "comp_swap"),
    "atomic_fetch_and_add": ("ADD", "fetch_add"),
}
FATAL_NAKS = {NAK_INVALID: "rem_inv_req_err", NAK_ACCESS: "rem_access_err", NAK_OPERATION: "rem_op_err"}


@dataclass
class Request:
    """The fields of `post_send`, and then the PSNs that it takes and its inline data."""

    wr_id: int
    opcode: str
    flags: list[str]
    sg_list: list[Sge]
    remote_address: int = 0
    rkey: int = 0
    immediate: int = 0
    compare_add: int = 0
    swap: int = 0
    first: int = 0
    end: int = 0
    copy: bytes | None = None

    @property
    def kind(self) -> str:
        return OPCODES[self.opcode][0]

    @property
    def length(self) -> int:
        return sum(sge["length"] for sge in self.sg_list)

    @property
    def is_fetch(self) -> bool:
        return self.kind not in ("SEND", "WRITE")


class Requester(Endpoint):
    # The most packets that are unacknowledged.
    window = 64

    def __init__(self, port: Port) -> None:
        super().__init__(port)
        self.requests: deque[Request] = deque()
        self.start_sending()

    def start_sending(self) -> None:
        # The first PSN that is not acknowledged, that is to be sent next, and that has never been sent.
        self.open = self.cursor = self.unsent = self.attr.sq_psn
        self.deadline: float | None = None
        self.is_in_rnr_wait = False
        self.reload()

    def reload(self) -> None:
        self.retries, self.rnr_retries, self.has_gone_back = self.attr.retry_cnt, self.attr.rnr_retry, False

    def post_send(self, request: Request) -> None:
        request.first = self.requests[-1].end if self.requests else self.open
        request.end = request.first + self.packets_for(request.length)
        request.copy = self.memory.gather(request.sg_list) if "inline" in request.flags else None
        self.requests.append(request)
        if self.attr.state == "err":
            self.fail()
        self.transmit()

    def may_send(self, request: Request) -> bool:
        fetches = sum(other.is_fetch for other in self.requests if other.first < request.first)
        is_held = "fence" in request.flags and fetches or request.is_fetch and fetches >= self.attr.max_rd_atomic
        return not is_held and not self.is_in_rnr_wait and self.cursor - self.open < self.window

    def build(self, request: Request, psn: int, data: bytes) -> Packet:
        offset = (psn - request.first) * self.attr.path_mtu
        packet = Packet(Op.of(request.kind, True, True), psn, ack_request=True, rkey=request.rkey)
        packet.address, packet.length = request.remote_address + offset, request.length - offset
        if request.kind == "SWAP":
            packet.swap_or_add, packet.compare = request.swap, request.compare_add
        elif request.kind == "ADD":
            packet.swap_or_add = request.compare_add
        elif request.kind != "READ":
            ends, has_immediate = psn + 1 == request.end, request.opcode.endswith("imm")
            packet.op, packet.immediate = Op.of(request.kind, offset == 0, ends, has_immediate), request.immediate
            packet.payload = data[offset : offset + self.attr.path_mtu]
            packet.ack_request = ends or psn + 1 - self.open == self.window
            packet.solicited = ends and "solicited" in request.flags and (request.kind == "SEND" or has_immediate)
        return packet

    def psns_of(self, request: Request) -> int:
        """How many its next packet takes. A READ asks for all that is left."""
        return request.end - self.cursor if request.is_fetch else 1

    def transmit(self) -> None:
        for request in list(self.requests):
            data = request.copy or self.memory.gather(request.sg_list)
            if data is None:
                return self.abort("loc_prot_err") if request is self.requests[0] else None
            while self.cursor < request.end:
                if not self.may_send(request):
                    return
                self.send(self.build(request, self.cursor, data))
                self.cursor += self.psns_of(request)
                self.unsent = max(self.unsent, self.cursor)
                if self.deadline is None:
                    self.restart_timer()

    def ack_timeout(self) -> float | None:
        return 4.096e-6 * (1 << self.attr.timeout) if self.attr.timeout else None

    def rnr_wait(self, code: int) -> float:
        """From code 2 on, the waits go 2, 3, 4, 6, 8, 12 and so on, in units of 10 µs. Code 0 stands for 32."""
        code = code or 32
        return 10e-6 * (1 if code == 1 else (2 + code % 2) << (code // 2 - 1))

    def restart_timer(self) -> None:
        timeout = self.ack_timeout()
        self.deadline = time.monotonic() + timeout if timeout and self.open < self.unsent else None

    def timer_fired(self) -> None:
        self.deadline = None
        if self.is_in_rnr_wait:
            self.is_in_rnr_wait = False
            self.go_back()
        else:
            self.retry()
        self.transmit()

    def go_back(self) -> None:
        self.cursor, self.deadline = self.open, None

    def retry(self) -> None:
        if self.retries == 0:
            return self.abort("retry_exc_err")
        self.retries, self.has_gone_back = self.retries - 1, True
        self.go_back()

    def saw_loss(self) -> None:
        """Many answers may tell of one loss, and only the first counts."""
        if not self.has_gone_back and not self.is_in_rnr_wait:
            self.retry()

    def not_ready(self, code: int) -> None:
        if self.rnr_retries == 0:
            return self.abort("rnr_retry_exc_err")
        self.rnr_retries -= self.rnr_retries != 7
        self.is_in_rnr_wait, self.deadline = True, time.monotonic() + self.rnr_wait(code)

    def finish(self, request: Request) -> None:
        if "signaled" in request.flags:
            self.complete(request.wr_id, "success", opcode=OPCODES[request.opcode][1])

    def advance(self, psn: int) -> None:
        """All before this PSN is done."""
        if psn <= self.open:
            return
        self.open, self.cursor, self.is_in_rnr_wait = psn, max(self.cursor, psn), False
        while self.requests and self.requests[0].end <= psn:
            self.finish(self.requests.popleft())
        self.reload()
        self.restart_timer()

    def acknowledge(self, end: int) -> bool:
        """Advances towards `end`, but not over a READ or an atomic. Says whether it got there."""
        fetches = (max(request.first, self.open) for request in self.requests if request.is_fetch)
        self.advance(min(next(fetches, end), end))
        return self.open >= end

    def is_outstanding(self, psn: int) -> bool:
        return self.open <= psn < self.unsent

    def take_ack(self, psn: int, syndrome: int) -> None:
        is_rnr = RNR_NAK <= syndrome < 2 * RNR_NAK
        if syndrome >= RNR_NAK and not is_rnr and syndrome not in (NAK_SEQUENCE, *FATAL_NAKS):
            return
        if not self.acknowledge(psn + (syndrome < RNR_NAK)) or syndrome == NAK_SEQUENCE:
            self.saw_loss()
        elif is_rnr:
            self.not_ready(syndrome - RNR_NAK)
        elif syndrome in FATAL_NAKS:
            self.abort(FATAL_NAKS[syndrome])

    def fits(self, request: Request, packet: Packet, offset: int) -> bool:
        if request.kind != "READ":
            return request.is_fetch and packet.op == Op.ORIGINAL_ONLY
        rest, mtu = request.length - offset, self.attr.path_mtu
        return packet.op.kind == "RESPONSE" and (len(packet.payload), packet.op.ends) == (min(rest, mtu), rest <= mtu)

    def take_data(self, psn: int, packet: Packet) -> None:
        if not self.acknowledge(psn):
            return self.saw_loss()
        request = self.requests[0]
        offset = (psn - request.first) * self.attr.path_mtu
        data = packet.payload if request.kind == "READ" else packet.original.to_bytes(8, self.byte_order)
        if packet.syndrome >= RNR_NAK or not self.fits(request, packet, offset):
            self.abort("bad_resp_err")
        elif self.memory.scatter(request.sg_list, offset, data):
            self.advance(psn + 1)
        else:
            self.abort("loc_prot_err")

    def take_response(self, packet: Packet) -> None:
        psn = nearest(packet.psn, self.open)
        if not self.is_outstanding(psn):
            return
        if packet.op == Op.ACK_ONLY:
            self.take_ack(psn, packet.syndrome)
        else:
            self.take_data(psn, packet)
        self.transmit()

    def abort(self, status: str) -> None:
        """The oldest request fails, and so does the QP."""
        self.complete(self.requests.popleft().wr_id, status)
        self.fail()

    def fail(self) -> None:
        super().fail()
        self.deadline = None
        while self.requests:
            self.complete(self.requests.popleft().wr_id, "wr_flush_err")
