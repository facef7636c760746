"""Bugs of a requester."""

from dataclasses import replace

from memory import Memory, Sge
from requester import FATAL_NAKS, Request
from stack import Qp
from variants import bug
from wire import NAK_OPERATION, NAK_SEQUENCE, RNR_NAK, Op, Packet


@bug("acks.completion")
class CompletesAtFirstAck(Qp):
    """Completes a request once any of it is acknowledged."""

    def acknowledge(self, end: int) -> bool:
        return super().acknowledge(min(self.unsent, self.requests[0].end) if end > self.open else end)


@bug("acks.cumulative")
class OneAckOneRequest(Qp):
    """Completes only one request for each ACK."""

    def take_ack(self, psn: int, syndrome: int) -> None:
        super().take_ack(min(psn, self.requests[0].end - 1), syndrome)


@bug("acks.opcode")
class AlwaysSend(Qp):
    """Calls every completion a SEND."""

    def finish(self, request: Request) -> None:
        super().finish(replace(request, opcode="send"))


@bug("acks.unsignaled")
class SignalsAll(Qp):
    """Has a completion for unsignaled requests too."""

    def post_send(self, request: Request) -> None:
        request.flags.append("signaled")
        super().post_send(request)


@bug("acks.stale")
class BelievesOldNaks(Qp):
    """Takes an answer to a PSN that is long done."""

    def is_outstanding(self, psn: int) -> bool:
        return bool(self.requests) and psn < self.unsent


@bug("acks.ghost")
class BelievesGhostAcks(Qp):
    """Takes an ACK of a PSN that it never sent."""

    def is_outstanding(self, psn: int) -> bool:
        return bool(self.requests) and self.open <= psn


@bug("acks.fatal-nak")
class OneStatusForAllNaks(Qp):
    """Calls every fatal NAK an operational error."""

    def take_ack(self, psn: int, syndrome: int) -> None:
        super().take_ack(psn, NAK_OPERATION if syndrome in FATAL_NAKS else syndrome)


@bug("acks.flush")
class NoFlush(Qp):
    """Forgets the requests behind one that has failed."""

    def fail(self) -> None:
        self.requests.clear()
        super().fail()


@bug("acks.reserved")
class ReservedIsAck(Qp):
    """Takes any syndrome that it does not know for an ACK."""

    def take_ack(self, psn: int, syndrome: int) -> None:
        super().take_ack(psn, syndrome if syndrome < 0x40 or NAK_SEQUENCE <= syndrome <= NAK_OPERATION else 0)


@bug("acks.wrap")
class ComparesWithoutWrap(Qp):
    """Drops an answer whose PSN has wrapped round."""

    def take_response(self, packet: Packet) -> None:
        if packet.psn >= self.open:
            super().take_response(packet)


@bug("retries.timeout")
class ResendsAfterOneMs(Qp):
    """Resends after 1 ms, whatever its timeout."""

    def ack_timeout(self) -> float | None:
        return super().ack_timeout() and 0.001


@bug("retries.timeout")
class HalfTimeout(Qp):
    """Takes 2.048 µs for the unit of the timeout."""

    def ack_timeout(self) -> float | None:
        return (super().ack_timeout() or 0) / 2


@bug("retries.timeout")
class NoAckTimer(Qp):
    """Resends only after a NAK."""

    def ack_timeout(self) -> float | None:
        return None


@bug("retries.timeout")
class FixedTimer(Qp):
    """Resends after 400 ms, whatever its timeout, even 0."""

    def ack_timeout(self) -> float | None:
        return 0.4


@bug("retries.timeout")
class TimerOnlyForWrites(Qp):
    """Starts its timer for no other request than a WRITE."""

    def restart_timer(self) -> None:
        if self.requests and self.requests[0].kind == "WRITE":
            super().restart_timer()
        else:
            self.deadline = None


@bug("retries.partial-ack")
class NoTimerAfterPartialAck(Qp):
    """Stops its timer at any ACK, though more is outstanding."""

    def advance(self, psn: int) -> None:
        if psn > self.open:
            super().advance(psn)
            self.deadline = None


@bug("retries.no-timeout")
class ZeroIsDefaultTimeout(Qp):
    """Takes timeout 0 for 14."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.timeout = self.attr.timeout or 14


@bug("retries.count")
class SendsTwentyTimes(Qp):
    """Sends a packet 20 times, whatever retry_cnt is."""

    def reload(self) -> None:
        super().reload()
        self.retries = 19


@bug("retries.count")
class CountsFirstTry(Qp):
    """Counts the first transmission as a retry."""

    def reload(self) -> None:
        super().reload()
        self.retries = max(self.retries - 1, 0)


@bug("retries.count-seven")
class SevenIsForEver(Qp):
    """Takes retry_cnt 7 for no limit."""

    def retry(self) -> None:
        super().retry()
        self.retries += self.attr.retry_cnt == 7


@bug("retries.sequence-nak")
class IgnoresSequenceNaks(Qp):
    """Waits for its timer after a sequence NAK."""

    def saw_loss(self) -> None:
        pass


@bug("retries.same-bytes")
class ResendsAsFirst(Qp):
    """Marks a resent middle packet as a first one."""

    def build(self, request: Request, psn: int, data: bytes) -> Packet:
        packet = super().build(request, psn, data)
        is_resumed = psn == self.open < self.unsent and packet.op == Op.WRITE_MIDDLE
        return replace(packet, op=Op.WRITE_FIRST) if is_resumed else packet


@bug("retries.nak-count")
class NaksAreFree(Qp):
    """Spends no retry on a sequence NAK."""

    def saw_loss(self) -> None:
        self.go_back()


@bug("retries.progress")
class RetriesNeverReload(Qp):
    """Has retry_cnt retries for the whole connection."""

    def advance(self, psn: int) -> None:
        left = self.retries
        super().advance(psn)
        self.retries = left


@bug("rnr.wait")
class NoRnrWait(Qp):
    """Resends at once after an RNR NAK."""

    def rnr_wait(self, code: int) -> float:
        return 0


@bug("rnr.wait")
class ZeroIsShortestWait(Qp):
    """Takes timer code 0 for the shortest wait, where it is the longest."""

    def rnr_wait(self, code: int) -> float:
        return super().rnr_wait(code or 1)


@bug("rnr.rest")
class RnrSkipsRest(Qp):
    """Resends only the refused packet after an RNR NAK."""

    def timer_fired(self) -> None:
        if not self.is_in_rnr_wait:
            return super().timer_fired()
        self.is_in_rnr_wait, self.deadline, request = False, None, self.requests[0]
        self.send(self.build(request, self.open, self.memory.gather(request.sg_list) or b""))


@bug("rnr.count")
class RnrForEver(Qp):
    """Never gives up after RNR NAKs."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.rnr_retry = self.rnr_retries = 7


@bug("rnr.unlimited")
class SevenRnrRetries(Qp):
    """Takes rnr_retry 7 for a limit."""

    def not_ready(self, code: int) -> None:
        self.rnr_retries = min(self.rnr_retries, 6)
        super().not_ready(code)


@bug("rnr.own-count")
class RnrSpendsRetries(Qp):
    """Spends one of retry_cnt after each RNR NAK."""

    def timer_fired(self) -> None:
        self.is_in_rnr_wait = False
        super().timer_fired()


@bug("rnr.progress")
class RnrRetriesNeverReload(Qp):
    """Has rnr_retry retries for the whole connection."""

    def advance(self, psn: int) -> None:
        left = self.rnr_retries
        super().advance(psn)
        self.rnr_retries = left


@bug("reads.request")
class ReadSkipsPsn(Qp):
    """Takes one PSN too many for a READ that fills its last packet."""

    def packets_for(self, length: int) -> int:
        return length // self.attr.path_mtu + 1


@bug("reads.completion")
class ResponsesOverlap(Memory):
    """Stores each response at the start of the buffer."""

    def scatter(self, entries: list[Sge], offset: int, data: bytes) -> bool:
        return super().scatter(entries, 0, data)


@bug("reads.scatter")
class ReadOneSge(Qp):
    """Stores all of a READ from its first entry's address on."""

    def post_send(self, request: Request) -> None:
        if request.kind == "READ" and request.sg_list:
            first = request.sg_list[0]
            request.sg_list = [Sge(address=first["address"], length=request.length, lkey=first["lkey"])]
        super().post_send(request)


@bug("reads.implied-ack")
class ResponseAcksNothing(Qp):
    """Drops a READ response while an earlier request has no ACK."""

    def take_data(self, psn: int, packet: Packet) -> None:
        if psn == self.open:
            super().take_data(psn, packet)


@bug("reads.lost-response")
class MissesLostResponse(Qp):
    """Does not notice that a READ response is missing."""

    def take_data(self, psn: int, packet: Packet) -> None:
        self.advance(psn)
        super().take_data(psn, packet)


@bug("reads.plain-ack")
class AckCompletesRead(Qp):
    """Completes a READ at a plain ACK."""

    def acknowledge(self, end: int) -> bool:
        self.advance(end)
        return True


@bug("reads.later-ack")
class AckJumpsRead(Qp):
    """Completes an unanswered READ at the ACK of a later request."""

    def take_ack(self, psn: int, syndrome: int) -> None:
        if syndrome < RNR_NAK and any(each.first <= psn < each.end and not each.is_fetch for each in self.requests):
            self.advance(psn + 1)
        else:
            super().take_ack(psn, syndrome)


@bug("reads.wrong-response")
class AnyResponseFits(Qp):
    """Does not check a response's length."""

    def fits(self, request: Request, packet: Packet, offset: int) -> bool:
        return True


@bug("reads.limit")
class UnlimitedReads(Qp):
    """Ignores max_rd_atomic."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.max_rd_atomic = 255


@bug("reads.fence")
class NoFence(Qp):
    """Ignores the fence."""

    def post_send(self, request: Request) -> None:
        request.flags = [flag for flag in request.flags if flag != "fence"]
        super().post_send(request)


@bug("atomics.request")
class SwappedOperands(Qp):
    """Mixes up the two operands of a compare-and-swap."""

    def send(self, packet: Packet) -> None:
        if packet.op == Op.SWAP_ONLY:
            packet.swap_or_add, packet.compare = packet.compare, packet.swap_or_add
        super().send(packet)


@bug("atomics.result")
class HalfResult(Qp):
    """Stores only 32 bits of an atomic's result."""

    def take_response(self, packet: Packet) -> None:
        super().take_response(replace(packet, original=packet.original & 0xFFFFFFFF))


@bug("atomics.plain-ack")
class AckCompletesAtomic(Qp):
    """Completes an atomic at a plain ACK."""

    def acknowledge(self, end: int) -> bool:
        if self.requests[0].kind in ("ADD", "SWAP"):
            self.advance(min(end, self.requests[0].end))
        return super().acknowledge(end)


@bug("protection.read-target")
class ReadOnlyIsWritable(Memory):
    """Stores into memory that has no local_write."""

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        return super().view(key, address, length, None if right == "local_write" else right)


@bug("protection.local-key")
class UncheckedLkey(Memory):
    """Sends zeros for an entry whose lkey is wrong."""

    def gather(self, entries: list[Sge]) -> bytes | None:
        return super().gather(entries) or bytes(sum(sge["length"] for sge in entries))
