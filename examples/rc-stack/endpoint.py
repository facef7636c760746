"""What the two halves of a QP share."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from memory import Memory
from wire import Packet

Completion = dict[str, int | str]


@dataclass
class Attributes:
    """Those of `modify_qp`, by their names there."""

    state: str = "reset"
    access: list[str] = field(default_factory=list)
    peer: str = ""
    traffic_class: int = 0
    path_mtu: int = 256
    dest_qpn: int = 0
    rq_psn: int = 0
    sq_psn: int = 0
    timeout: int = 0
    retry_cnt: int = 0
    rnr_retry: int = 0
    min_rnr_timer: int = 0
    max_rd_atomic: int = 0
    max_dest_rd_atomic: int = 0


class Port(Protocol):
    memory: Memory
    completions: list[Completion]

    def transmit(self, packet: Packet, path: Attributes) -> None: ...


class Endpoint:
    byte_order: Literal["little", "big"] = "little"

    def __init__(self, port: Port) -> None:
        self.port, self.memory, self.attr = port, port.memory, Attributes()

    def send(self, packet: Packet) -> None:
        packet.dest_qp = self.attr.dest_qpn
        self.port.transmit(packet, self.attr)

    def complete(self, wr_id: int, status: str, **details: int | str) -> None:
        self.port.completions.append({"wr_id": wr_id, "status": status, **details})

    def packets_for(self, length: int) -> int:
        return max(-(-length // self.attr.path_mtu), 1)

    def fail(self) -> None:
        """Each half adds the flushing of its own queue."""
        self.attr.state = "err"
