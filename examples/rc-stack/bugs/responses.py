"""Bugs of a responder."""

from dataclasses import replace

from stack import Qp
from variants import bug
from wire import NAK_SEQUENCE, Op, Packet


@bug("rnr.nak")
class FixedRnrTimer(Qp):
    """Puts code 12 in every RNR NAK."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.min_rnr_timer = 12


@bug("rnr.later-packets")
class SkipsUnreadySend(Qp):
    """Goes on to the next PSN after an RNR NAK."""

    def not_ready_to_receive(self) -> None:
        super().not_ready_to_receive()
        self.expected += 1


@bug("rnr.write-immediate")
class WriteNeedsNoReceive(Qp):
    """Drops the immediate data of a WRITE that finds no receive."""

    def takes_receive(self, packet: Packet) -> bool:
        return packet.op.kind == "SEND" or packet.op.has_immediate and bool(self.receives)


@bug("sequence.ack-request")
class AcksOnlyAtEnds(Qp):
    """Ignores AckReq inside a message."""

    def take_request(self, packet: Packet) -> None:
        packet.ack_request &= packet.op.ends
        super().take_request(packet)


@bug("sequence.msn")
class JunkMsn(Qp):
    """Puts junk in the MSN."""

    def send(self, packet: Packet) -> None:
        packet.aeth ^= 0x5A5A
        super().send(packet)


@bug("sequence.msn")
class MsnCountsPackets(Qp):
    """Counts packets in the MSN, and not messages."""

    def execute_data(self, first: Packet, packet: Packet) -> None:
        self.msn += not packet.op.ends
        super().execute_data(first, packet)


@bug("sequence.msn")
class MsnSkipsSends(Qp):
    """Does not count SENDs in the MSN."""

    def deliver(self, last: Packet) -> None:
        self.msn -= last.op.kind == "SEND"
        super().deliver(last)


@bug("sequence.msn")
class MsnSkipsAtomics(Qp):
    """Does not count atomics in the MSN."""

    def execute_atomic(self, packet: Packet) -> None:
        self.msn -= 1
        super().execute_atomic(packet)


@bug("sequence.msn")
class JunkNakMsn(Qp):
    """Puts junk in the MSN of a sequence NAK."""

    def send(self, packet: Packet) -> None:
        super().send(replace(packet, aeth=packet.aeth ^ 0xBAD) if packet.syndrome == NAK_SEQUENCE else packet)


@bug("sequence.msn")
class NoMsnInRnrNak(Qp):
    """Leaves the MSN of an RNR NAK at 0."""

    def not_ready_to_receive(self) -> None:
        msn, self.msn = self.msn, 0
        super().not_ready_to_receive()
        self.msn = msn


@bug("sequence.gap")
class NaksWhatCame(Qp):
    """Names the PSN that came, and not the one that is missing."""

    def gap(self, packet: Packet) -> None:
        self.answer(Op.ACK_ONLY, packet.psn, NAK_SEQUENCE)


@bug("sequence.gap")
class SilentAtGap(Qp):
    """Sends no NAK for a gap."""

    def gap(self, packet: Packet) -> None:
        pass


@bug("sequence.gap")
class SkipsGap(Qp):
    """Executes a packet that is beyond a gap."""

    def gap(self, packet: Packet) -> None:
        self.expected = packet.psn
        self.in_sequence(packet)


@bug("sequence.one-nak")
class NakForEveryPacket(Qp):
    """Sends a NAK for each packet that is beyond a gap."""

    def gap(self, packet: Packet) -> None:
        self.nak(NAK_SEQUENCE)


@bug("sequence.next-gap")
class OneNakEver(Qp):
    """Reports only the first gap of a connection."""

    has_seen_gap = False

    def gap(self, packet: Packet) -> None:
        self.has_sent_nak, self.has_seen_gap = self.has_seen_gap, True
        super().gap(packet)


@bug("sequence.inside-message")
class GapEndsMessage(Qp):
    """Forgets the message that is under way at a gap."""

    def gap(self, packet: Packet) -> None:
        self.first, self.offset = None, 0
        super().gap(packet)


@bug("sequence.duplicate-ack")
class DropsDuplicates(Qp):
    """Does not answer a duplicate."""

    def duplicate(self, packet: Packet) -> None:
        pass


@bug("sequence.duplicate-ack")
class AckDuplicateOwnPsn(Qp):
    """Acknowledges a duplicate with its own PSN, and not the latest."""

    def duplicate(self, packet: Packet) -> None:
        if packet.op.kind not in ("SEND", "WRITE"):
            return super().duplicate(packet)
        self.answer(Op.ACK_ONLY, packet.psn)


@bug("sequence.duplicate-write")
class StoresDuplicates(Qp):
    """Stores a duplicate WRITE again."""

    def duplicate(self, packet: Packet) -> None:
        if packet.op == Op.WRITE_ONLY:
            self.store_write(packet, packet.payload)
        super().duplicate(packet)


@bug("sequence.duplicate-send")
class DeliversDuplicates(Qp):
    """Delivers a duplicate SEND again."""

    def duplicate(self, packet: Packet) -> None:
        if packet.op == Op.SEND_ONLY and self.receives:
            self.deliver(packet)
        super().duplicate(packet)


@bug("sequence.window")
class NarrowDuplicateWindow(Qp):
    """Takes only the last 1,024 PSNs for duplicates."""

    def duplicate(self, packet: Packet) -> None:
        (super().duplicate if self.expected - packet.psn <= 1024 else self.gap)(packet)


@bug("sequence.wrap")
class ExpectsNoWrap(Qp):
    """Takes a PSN that has wrapped round for a duplicate."""

    def take_request(self, packet: Packet) -> None:
        (self.duplicate if packet.psn < self.expected else super().take_request)(packet)


@bug("reads.response")
class JunkResponses(Qp):
    """Answers READs with junk."""

    def respond(self, request: Packet, data: bytes) -> None:
        super().respond(request, b"\xa5" * len(data))


@bug("reads.after-write")
class ReadsOvertakeWrites(Qp):
    """Answers a READ before the last WRITE is stored."""

    stale = b""

    def store_write(self, first: Packet, payload: bytes) -> None:
        self.stale = self.stale or bytes(self.reach(first, first.address, first.length))
        super().store_write(first, payload)

    def respond(self, request: Packet, data: bytes) -> None:
        super().respond(request, self.stale[: len(data)] + data[len(self.stale) :])


@bug("reads.duplicate")
class AcksDuplicateReads(Qp):
    """Answers a duplicate READ with a plain ACK."""

    def duplicate(self, packet: Packet) -> None:
        self.ack()


@bug("reads.partial-duplicate")
class RestartsReads(Qp):
    """Answers a request for the rest of a READ from its start."""

    last_read = 0

    def in_sequence(self, packet: Packet) -> None:
        self.last_read = packet.address
        super().in_sequence(packet)

    def duplicate(self, packet: Packet) -> None:
        super().duplicate(replace(packet, address=self.last_read))


@bug("reads.no-resources")
class AlwaysOneResource(Qp):
    """Takes max_dest_rd_atomic 0 for 1."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.max_dest_rd_atomic = self.attr.max_dest_rd_atomic or 1


@bug("atomics.fetch-add")
class SaturatingAdd(Qp):
    """Stops at the largest value, where it should wrap."""

    def combine(self, packet: Packet, original: int) -> int:
        result = super().combine(packet, original)
        return (1 << 64) - 1 if packet.op.kind == "ADD" and result < original else result


@bug("atomics.compare-swap")
class ComparesHalf(Qp):
    """Compares only the low 32 bits."""

    def take_request(self, packet: Packet) -> None:
        packet.compare &= 0xFFFFFFFF
        super().take_request(packet)


@bug("atomics.duplicate")
class RepeatsAtomics(Qp):
    """Executes a duplicate atomic again."""

    def duplicate(self, packet: Packet) -> None:
        if packet.op.kind not in ("ADD", "SWAP"):
            return super().duplicate(packet)
        self.execute_atomic(packet)
        self.expected, self.msn = self.expected - 1, self.msn - 1


@bug("atomics.misaligned")
class AnyAlignment(Qp):
    """Executes an atomic at any address."""

    def check_alignment(self, packet: Packet) -> None:
        pass


@bug("credits.posted")
class BoastsCredits(Qp):
    """Always gives 16 credits."""

    def credits(self) -> int:
        return 8
