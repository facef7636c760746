"""The half of a QP that executes requests, and answers them."""

from collections import deque
from dataclasses import dataclass

from endpoint import Endpoint, Port
from memory import Sge
from wire import ACK, NAK_ACCESS, NAK_INVALID, NAK_OPERATION, NAK_SEQUENCE, NO_CREDITS, RNR_NAK, Op, Packet, nearest

RIGHTS = {"WRITE": "remote_write", "READ": "remote_read", "SWAP": "remote_atomic", "ADD": "remote_atomic"}


@dataclass
class Receive:
    wr_id: int
    sg_list: list[Sge]


@dataclass
class Refusal(Exception):
    """A request that ends the connection, with the status of the receive that it was using, if any."""

    syndrome: int
    status: str | None = None


def require(condition: bool) -> None:
    if not condition:
        raise Refusal(NAK_INVALID)


class Responder(Endpoint):
    def __init__(self, port: Port) -> None:
        super().__init__(port)
        self.receives: deque[Receive] = deque()
        self.start_receiving()

    def start_receiving(self) -> None:
        self.expected, self.msn, self.has_sent_nak = self.attr.rq_psn, 0, False
        # The first packet of the message that is under way, and how many of its bytes have come.
        self.first: Packet | None = None
        self.offset = 0
        # The PSN and result of the latest atomics.
        self.originals: deque[tuple[int, int]] = deque(maxlen=self.attr.max_dest_rd_atomic)

    def post_recv(self, receive: Receive) -> None:
        self.receives.append(receive)
        if self.attr.state == "err":
            self.fail()

    def credits(self) -> int:
        return NO_CREDITS

    def answer(self, op: Op, psn: int, syndrome: int | None = None, payload: bytes = b"", original: int = 0) -> None:
        aeth = (ACK + self.credits() if syndrome is None else syndrome) << 24 | self.msn % (1 << 24)
        self.send(Packet(op, psn, payload, aeth=aeth, original=original))

    def ack(self) -> None:
        self.answer(Op.ACK_ONLY, self.expected - 1)

    def nak(self, syndrome: int) -> None:
        """Nothing more is said until the expected PSN has come."""
        self.has_sent_nak = True
        self.answer(Op.ACK_ONLY, self.expected, syndrome)

    def take_request(self, packet: Packet) -> None:
        packet.psn = nearest(packet.psn, self.expected)
        try:
            if packet.psn < self.expected:
                self.duplicate(packet)
            elif packet.psn > self.expected:
                self.gap(packet)
            else:
                self.has_sent_nak = False
                self.in_sequence(packet)
        except Refusal as refusal:
            self.refuse(refusal)

    def refuse(self, refusal: Refusal) -> None:
        self.nak(refusal.syndrome)
        if refusal.status:
            self.complete(self.receives.popleft().wr_id, refusal.status)
        self.fail()

    def gap(self, packet: Packet) -> None:
        if not self.has_sent_nak:
            self.nak(NAK_SEQUENCE)

    def duplicate(self, packet: Packet) -> None:
        if packet.op.kind == "READ":
            self.respond(packet, bytes(self.reach(packet, packet.address, packet.length)))
        elif packet.op.kind in ("SEND", "WRITE"):
            self.ack()
        elif packet.psn in dict(self.originals):
            self.answer(Op.ORIGINAL_ONLY, packet.psn, original=dict(self.originals)[packet.psn])

    def check_order(self, packet: Packet) -> None:
        require(packet.op.starts if self.first is None else not packet.op.starts and packet.op.kind == self.first.op.kind)

    def check_access(self, packet: Packet) -> None:
        require(packet.op.kind == "SEND" or RIGHTS[packet.op.kind] in self.attr.access)
        require(packet.op.kind in ("SEND", "WRITE") or self.attr.max_dest_rd_atomic > 0)

    def check_size(self, packet: Packet) -> None:
        size, mtu = len(packet.payload), self.attr.path_mtu
        require((0 if packet.op.starts else 1) <= size <= mtu if packet.op.ends else size == mtu)
        require(packet.length <= 1 << 31)

    def check_total(self, first: Packet, packet: Packet) -> None:
        total = self.offset + len(packet.payload)
        require(total == first.length if packet.op.ends else total < first.length)

    def check_alignment(self, packet: Packet) -> None:
        require(packet.address % 8 == 0)

    def reach(self, first: Packet, address: int, length: int) -> memoryview:
        view = self.memory.view(first.rkey, address, length, RIGHTS[first.op.kind])
        if view is None:
            raise Refusal(NAK_ACCESS, "loc_access_err" if first.op.has_immediate else None)
        return view

    def takes_receive(self, packet: Packet) -> bool:
        return packet.op.kind == "SEND" or packet.op.has_immediate

    def not_ready_to_receive(self) -> None:
        self.nak(RNR_NAK + self.attr.min_rnr_timer)

    def in_sequence(self, packet: Packet) -> None:
        self.check_order(packet)
        self.check_access(packet)
        self.check_size(packet)
        if self.takes_receive(packet) and not self.receives:
            self.not_ready_to_receive()
        elif packet.op.kind == "READ":
            data = bytes(self.reach(packet, packet.address, packet.length))
            self.expected, self.msn = self.expected + self.packets_for(packet.length), self.msn + 1
            self.respond(packet, data)
        elif packet.op.kind in ("SWAP", "ADD"):
            self.execute_atomic(packet)
        else:
            self.execute_data(self.first or packet, packet)

    def respond(self, request: Packet, data: bytes) -> None:
        count, mtu = self.packets_for(len(data)), self.attr.path_mtu
        for index in range(count):
            op = Op.of("RESPONSE", index == 0, index + 1 == count)
            self.answer(op, request.psn + index, payload=data[index * mtu : (index + 1) * mtu])

    def combine(self, packet: Packet, original: int) -> int:
        if packet.op.kind == "ADD":
            return (original + packet.swap_or_add) % (1 << 64)
        return packet.swap_or_add if original == packet.compare else original

    def execute_atomic(self, packet: Packet) -> None:
        self.check_alignment(packet)
        word = self.reach(packet, packet.address, 8)
        original = int.from_bytes(word, self.byte_order)
        word[:] = self.combine(packet, original).to_bytes(8, self.byte_order)
        self.originals.append((packet.psn, original))
        self.expected, self.msn = self.expected + 1, self.msn + 1
        self.answer(Op.ORIGINAL_ONLY, packet.psn, original=original)

    def store_write(self, first: Packet, payload: bytes) -> None:
        rest = self.reach(first, first.address + self.offset, first.length - self.offset)
        rest[: len(payload)] = payload[: len(rest)]

    def store_send(self, receive: Receive, payload: bytes) -> None:
        if self.offset + len(payload) > sum(sge["length"] for sge in receive.sg_list):
            raise Refusal(NAK_INVALID, "loc_len_err")
        if not self.memory.scatter(receive.sg_list, self.offset, payload):
            raise Refusal(NAK_OPERATION, "loc_prot_err")

    def deliver(self, last: Packet) -> None:
        opcode = "recv" if last.op.kind == "SEND" else "recv_rdma_with_imm"
        immediate = {"immediate": last.immediate} if last.op.has_immediate else {}
        self.complete(self.receives.popleft().wr_id, "success", opcode=opcode, byte_len=self.offset, **immediate)

    def execute_data(self, first: Packet, packet: Packet) -> None:
        if packet.op.kind == "WRITE":
            self.check_total(first, packet)
            self.store_write(first, packet.payload)
        else:
            self.store_send(self.receives[0], packet.payload)
        self.first, self.offset, self.expected = first, self.offset + len(packet.payload), self.expected + 1
        if packet.op.ends:
            if self.takes_receive(packet):
                self.deliver(packet)
            self.first, self.offset, self.msn = None, 0, self.msn + 1
        if packet.ack_request:
            self.ack()

    def fail(self) -> None:
        super().fail()
        while self.receives:
            self.complete(self.receives.popleft().wr_id, "wr_flush_err")
