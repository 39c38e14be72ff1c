"""Op lists, for tests to assert on."""

from __future__ import annotations

from typing import NamedTuple


class Op(NamedTuple):
    type: str
    """Such as "c_allreduce_sum"."""
    layer: str
    """A dotted path, or ""."""
    mesh_axis: str | None
    """Of a collective: "tp" or "dp"."""


class Ops(list[Op]):
    @property
    def types(self) -> list[str]:
        return [op.type for op in self]

    @property
    def collectives(self) -> Ops:
        return Ops(op for op in self if op.mesh_axis)

    def within(self, layer: str) -> Ops:
        """Those of a layer, and of the layers inside it."""
        return Ops(op for op in self if f"{op.layer}.".startswith(f"{layer}."))
