"""Bugs in the packet format, and in cutting and joining messages."""

from dataclasses import replace

from requester import Request
from responder import Receive
from stack import Qp, Stack
from variants import bug
from wire import Op, Packet


@bug("packet.icrc")
class IcrcInNetworkOrder(Stack):
    """Writes the ICRC with its bytes reversed."""

    def seal(self, data: bytes, peer: str) -> bytes:
        return data + super().seal(data, peer)[:-5:-1]


@bug("packet.addressing")
class ZeroPkey(Qp):
    """Leaves the P_Key at 0."""

    def send(self, packet: Packet) -> None:
        packet.pkey = 0
        super().send(packet)


@bug("packet.addressing")
class WrongPkeyBeyondWrite(Qp):
    """Has the right P_Key only on a short WRITE and on an ACK."""

    def send(self, packet: Packet) -> None:
        super().send(packet if packet.op in (Op.WRITE_ONLY, Op.ACK_ONLY) else replace(packet, pkey=0x1234))


@bug("packet.addressing")
class SendsAsUc(Stack):
    """Gives its SENDs the opcodes of UC."""

    def seal(self, data: bytes, peer: str) -> bytes:
        return super().seal(bytes([data[0] | 0x20]) + data[1:] if Op(data[0]).kind == "SEND" else data, peer)


@bug("packet.padding")
class PadWithoutCount(Qp):
    """Pads a payload, and leaves the pad count at 0."""

    def send(self, packet: Packet) -> None:
        packet.payload += bytes(-len(packet.payload) % 4)
        super().send(packet)


@bug("packet.traffic-class")
class NoTrafficClass(Qp):
    """Sends everything with traffic class 0."""

    def modify(self, attributes: dict[str, object]) -> None:
        super().modify(attributes)
        self.attr.traffic_class = 0


@bug("packet.wrong-icrc")
class UncheckedIcrc(Stack):
    """Takes a packet whatever its ICRC."""

    def unseal(self, datagram: bytes, source: tuple[str, int]) -> bytes | None:
        return datagram[:-4]


@bug("packet.truncated")
class ReadsPastTheEnd(Stack):
    """Reads missing headers as zeros."""

    def decode(self, data: bytes) -> Packet | None:
        return super().decode(data) or super().decode(data.ljust(28, b"\0"))


@bug("packet.version")
class AnyVersion(Stack):
    """Ignores the transport version."""

    def decode(self, data: bytes) -> Packet | None:
        return super().decode(bytes([data[0], data[1] & 0xF0]) + data[2:])


@bug("packet.other-service")
class AnyService(Stack):
    """Ignores the opcode's three bits for the service."""

    def decode(self, data: bytes) -> Packet | None:
        return super().decode(bytes([data[0] & 0x1F]) + data[1:])


@bug("packet.other-qp")
class ShortQpNumber(Stack):
    """Looks at only 16 bits of the QP number."""

    def find_qp(self, packet: Packet) -> Qp | None:
        return super().find_qp(replace(packet, dest_qp=packet.dest_qp & 0xFFFF))


@bug("packet.partition")
class AnyPartition(Stack):
    """Ignores the P_Key."""

    def find_qp(self, packet: Packet) -> Qp | None:
        return self.qps.get(packet.dest_qp)


@bug("segmentation.write")
class LengthOfFirstPacket(Qp):
    """Puts the first packet's length in the RETH."""

    def send(self, packet: Packet) -> None:
        packet.length = len(packet.payload) or packet.length
        super().send(packet)


@bug("segmentation.send")
class SendStartsOver(Qp):
    """Fills each packet of a SEND from the message's start."""

    def build(self, request: Request, psn: int, data: bytes) -> Packet:
        packet = super().build(request, psn, data)
        return replace(packet, payload=data[: len(packet.payload)]) if request.kind == "SEND" else packet


@bug("segmentation.immediate")
class SwappedImmediate(Qp):
    """Sends immediate data with its bytes reversed."""

    def send(self, packet: Packet) -> None:
        packet.immediate = int.from_bytes(packet.immediate.to_bytes(4, "big"), "little")
        super().send(packet)


@bug("segmentation.gather")
class SortedGather(Qp):
    """Gathers the entries in the order of their addresses."""

    def post_send(self, request: Request) -> None:
        request.sg_list.sort(key=lambda sge: sge["address"])
        super().post_send(request)


@bug("segmentation.inline")
class InlineNotCopied(Qp):
    """Reads inline data from memory when it sends."""

    def post_send(self, request: Request) -> None:
        request.flags = [flag for flag in request.flags if flag != "inline"]
        super().post_send(request)


@bug("segmentation.solicited")
class SolicitedEverywhere(Qp):
    """Sets the solicited bit on each packet of a message."""

    def build(self, request: Request, psn: int, data: bytes) -> Packet:
        return replace(super().build(request, psn, data), solicited="solicited" in request.flags)


@bug("segmentation.store")
class DiscardsWrites(Qp):
    """Acknowledges WRITEs, and stores nothing."""

    def store_write(self, first: Packet, payload: bytes) -> None:
        pass


@bug("segmentation.receive")
class NewestReceive(Qp):
    """Fills the receive that was posted last."""

    def post_recv(self, receive: Receive) -> None:
        self.receives.appendleft(receive)


@bug("segmentation.scatter")
class SortedScatter(Qp):
    """Fills the entries in the order of their addresses."""

    def post_recv(self, receive: Receive) -> None:
        receive.sg_list.sort(key=lambda sge: sge["address"])
        super().post_recv(receive)


@bug("segmentation.receive-immediate")
class LosesImmediate(Qp):
    """Leaves the immediate data out of a completion."""

    def complete(self, wr_id: int, status: str, **details: int | str) -> None:
        details.pop("immediate", None)
        super().complete(wr_id, status, **details)


@bug("segmentation.write-immediate")
class EveryWriteReceives(Qp):
    """Has a plain WRITE take a receive, if there is one."""

    def takes_receive(self, packet: Packet) -> bool:
        return bool(self.receives) or super().takes_receive(packet)
