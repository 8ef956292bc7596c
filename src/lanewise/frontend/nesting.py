"""Nests a graph of basic blocks, so that the IR's blocks, breaks and loops can express it.

The nesting follows the dominator tree (Ramsey, "Beyond Relooper", 2022), except that the code
after a loop's exit goes after the loop, so that threads which leave early wait for the rest.
"""

from __future__ import annotations

from typing import Any, Self, TypeVar

from lanewise.ir.walk import postorder


class Nested:
    """A basic block. A front end gives its `successors`, and `nest` fills in the rest."""

    def __init__(self: Self) -> None:
        self.successors: list[Self] = []
        self.predecessors: list[Self] = []  # By forward edges only.
        self.order = 0
        self.dominator: Self = self
        self.loop: set[Self] = set()  # If this is a loop's header, the loop's nodes.
        # The targets of breaks that are placed after this node's code, and after its loop.
        self.followers: list[Self] = []
        self.loop_followers: list[Self] = []
        self.is_follower = False
        # What only the loop's body leads to, though it does not come back: code before a `break`.
        self.last_steps: list[Self] = []


N = TypeVar("N", bound=Nested)


class TwoEntries(Exception):
    """The graph is irreducible."""

    def __init__(self, header: Any) -> None:
        self.header = header


def nest(entry: N) -> list[N]:
    """The nodes in reverse postorder, which keeps to the order of the source where it can."""
    nodes = postorder(entry, lambda node: reversed(node.successors))[::-1]
    for order, node in enumerate(nodes):
        node.order, node.predecessors, node.loop = order, [], set()
    for node in nodes:
        for successor in node.successors:
            if successor.order > node.order:
                successor.predecessors.append(node)
    _find_dominators(nodes)
    _find_loops(nodes)
    _place_followers(nodes)
    return nodes


def _find_dominators(nodes: list[N]) -> None:
    for node in nodes[1:]:
        # From the last, so that a chain of `elif`s is climbed only once.
        common, *others = reversed(node.predecessors)
        for other in others:
            while common is not other:
                if common.order > other.order:
                    common = common.dominator
                else:
                    other = other.dominator
        node.dominator = common


def _find_loops(nodes: list[N]) -> None:
    latches: dict[N, list[N]] = {}
    for node in nodes:
        for successor in node.successors:
            if successor.order <= node.order:
                latches.setdefault(successor, []).append(node)
    for header in reversed(nodes):  # Inner loops first.
        pending = latches.get(header, [])
        if pending:
            header.loop.add(header)
        while pending:
            node = pending.pop()
            if node.order < header.order:
                raise TwoEntries(header)
            if node not in header.loop:
                header.loop.add(node)
                pending += [*node.predecessors, *node.loop]


def _place_followers(nodes: list[N]) -> None:
    around: dict[N, list[N]] = {node: [] for node in nodes}  # Outermost loops first.
    for header in nodes:
        for node in header.loop:
            around[node].append(header)
    for node in nodes[1:]:
        left = [header for header in around[node.dominator] if node not in header.loop]
        for header in left:
            if node.dominator is not header:
                header.last_steps.append(node)
        if left:
            left[0].loop_followers.append(node)
            node.is_follower = True
        elif len(node.predecessors) > 1:
            node.dominator.followers.append(node)
            node.is_follower = True
