"""Bugs in what a responder checks."""

from dataclasses import replace

from memory import Memory, Region
from responder import RIGHTS, Receive, Refusal
from stack import Qp
from variants import bug
from wire import NAK_INVALID, NAK_OPERATION, Packet


@bug("refusals.no-first")
class DropsOrphans(Qp):
    """Drops a packet that has no first before it, in silence."""

    def in_sequence(self, packet: Packet) -> None:
        if self.first or packet.op.starts:
            super().in_sequence(packet)


@bug("refusals.no-last")
class FirstStartsOver(Qp):
    """Lets a new message take the place of one that is under way."""

    def check_order(self, packet: Packet) -> None:
        if packet.op.starts:
            self.first, self.offset = None, 0
        super().check_order(packet)


@bug("refusals.short-packet")
class TakesShortPackets(Qp):
    """Takes a first or middle packet of any size."""

    def check_size(self, packet: Packet) -> None:
        super().check_size(packet if packet.op.ends else replace(packet, payload=bytes(self.attr.path_mtu)))


@bug("refusals.long-packet")
class TakesLongPackets(Qp):
    """Takes a packet that is longer than the path MTU."""

    def check_size(self, packet: Packet) -> None:
        super().check_size(replace(packet, payload=packet.payload[: self.attr.path_mtu]))


@bug("refusals.long-last")
class TakesLongLast(Qp):
    """Takes a last packet that is longer than the path MTU."""

    def check_size(self, packet: Packet) -> None:
        if not packet.op.ends or len(packet.payload) <= self.attr.path_mtu:
            super().check_size(packet)


@bug("refusals.empty-last")
class TakesEmptyLast(Qp):
    """Takes a last packet with no payload."""

    def check_size(self, packet: Packet) -> None:
        super().check_size(replace(packet, payload=packet.payload or b"x"))


@bug("refusals.write-length")
class AnyWriteLength(Qp):
    """Does not hold a WRITE's packets to its length."""

    def check_total(self, first: Packet, packet: Packet) -> None:
        pass


@bug("refusals.short-write")
class TakesShortWrites(Qp):
    """Takes a WRITE that ends before its length."""

    def check_total(self, first: Packet, packet: Packet) -> None:
        if self.offset + len(packet.payload) > first.length:
            super().check_total(first, packet)


@bug("refusals.huge")
class LengthOf31Bits(Qp):
    """Ignores the top bit of a RETH's length."""

    def take_request(self, packet: Packet) -> None:
        packet.length &= 0x7FFFFFFF
        super().take_request(packet)


@bug("refusals.qp-access")
class QpAllowsAll(Qp):
    """Ignores the QP's access flags."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.access = list(RIGHTS.values())


@bug("refusals.end")
class SurvivesRefusals(Qp):
    """Carries on after an invalid request."""

    def refuse(self, refusal: Refusal) -> None:
        self.nak(refusal.syndrome)


@bug("refusals.small-receive")
class TruncatesSends(Qp):
    """Cuts a SEND short to fit its receive."""

    def store_send(self, receive: Receive, payload: bytes) -> None:
        self.memory.scatter(receive.sg_list, self.offset, payload)


@bug("refusals.receive-key")
class BlamesPeerForKey(Qp):
    """Calls its own wrong lkey an invalid request."""

    def refuse(self, refusal: Refusal) -> None:
        super().refuse(replace(refusal, syndrome=NAK_INVALID) if refusal.syndrome == NAK_OPERATION else refusal)


@bug("protection.key")
class IgnoresKeyTag(Memory):
    """Ignores the low 8 bits of a key."""

    def find(self, key: int) -> Region | None:
        return super().find(key & ~0xFF)


@bug("protection.range")
class AddressOf32Bits(Memory):
    """Looks at only 32 bits of an address."""

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        base = region.address if (region := self.find(key)) else 0
        return super().view(key, base + (address - base) % (1 << 32), length, right)


@bug("protection.rights")
class RegionsAllowAll(Memory):
    """Ignores a region's rights."""

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        return super().view(key, address, length, None)


@bug("protection.domain")
class OneDomain(Memory):
    """Ignores protection domains."""

    def register(self, length: int, access: list[str], pd: int) -> int:
        return super().register(length, access, 0)


@bug("protection.whole-range")
class ChecksOnlyStart(Qp):
    """Checks only where a request starts, and cuts it short at the region's end."""

    def reach(self, first: Packet, address: int, length: int) -> memoryview:
        super().reach(first, first.address, min(length, 1))
        region = self.memory.regions[first.rkey]
        return memoryview(region.data)[address - region.address :][:length]


@bug("protection.duplicate-read")
class DupReadNoKey(Qp):
    """Answers a duplicate READ by its address alone."""

    def duplicate(self, packet: Packet) -> None:
        keys = (key for key, each in self.memory.regions.items() if 0 <= packet.address - each.address < len(each.data))
        super().duplicate(replace(packet, rkey=next(keys, packet.rkey)))


@bug("protection.edges")
class LastByteIsOut(Memory):
    """Takes a region's last byte to be beyond it."""

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        is_inside = length == 0 or super().view(key, address, length + 1, right)
        return super().view(key, address, length, right) if is_inside else None


@bug("protection.no-bytes")
class EmptyNeedsKey(Memory):
    """Checks the key of a request for no bytes."""

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        return super().view(key, address, length, right) if self.find(key) else None


@bug("protection.deregistered")
class KeysOutliveRegions(Memory):
    """Goes on using a region that is deregistered."""

    def find(self, key: int) -> Region | None:
        return self.regions.get(key)


@bug("protection.write-immediate")
class RefusedWriteReceives(Qp):
    """Completes the receive of a refused WRITE as if all were well."""

    def refuse(self, refusal: Refusal) -> None:
        super().refuse(replace(refusal, status="success") if refusal.status == "loc_access_err" else refusal)
