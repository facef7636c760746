"""Registered memory."""

from dataclasses import dataclass
from typing import TypedDict


class Sge(TypedDict):
    address: int
    length: int
    lkey: int


@dataclass
class Region:
    address: int
    data: bytearray
    access: list[str]
    pd: int
    is_registered: bool = True


class Memory:
    """A region has one key, which is both its lkey and its rkey."""

    def __init__(self) -> None:
        self.regions: dict[int, Region] = {}

    def register(self, length: int, access: list[str], pd: int) -> int:
        key = (len(self.regions) + 1) << 8
        self.regions[key] = Region(key << 28, bytearray(index % 251 for index in range(length)), access, pd)
        return key

    def find(self, key: int) -> Region | None:
        region = self.regions.get(key)
        return region if region and region.is_registered and region.pd == 0 else None

    def view(self, key: int, address: int, length: int, right: str | None) -> memoryview | None:
        """These bytes, if the key reaches them all and has the right."""
        if length == 0:
            return memoryview(bytearray())
        region = self.find(key)
        if region is None or (right and right not in region.access):
            return None
        start = address - region.address
        return memoryview(region.data)[start : start + length] if 0 <= start <= len(region.data) - length else None

    def gather(self, entries: list[Sge]) -> bytes | None:
        views = [self.view(sge["lkey"], sge["address"], sge["length"], None) for sge in entries]
        return None if None in views else b"".join(view for view in views if view)

    def scatter(self, entries: list[Sge], offset: int, data: bytes) -> bool:
        """Stores `data` from byte `offset` of the entries on. Says whether their keys allow that."""
        for sge in entries:
            view = self.view(sge["lkey"], sge["address"], sge["length"], "local_write")
            if view is None:
                return False
            part = data[: max(len(view) - offset, 0)]
            view[offset : offset + len(part)] = part
            offset, data = max(offset - len(view), 0), data[len(part) :]
        return True
