"""A function's flow graph, nested and with its live values. A phi is assigned on an edge."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from lanewise.frontend.cxx.translation.llvm import nodes as llvm
from lanewise.frontend.nesting import Nested, TwoEntries, nest
from lanewise.ir.walk import postorder


@dataclass(eq=False)
class Edge:
    target: Node
    assigned: dict[llvm.Value, llvm.Value] = field(default_factory=dict)
    cases: list[int] = field(default_factory=list)  # The last edge has none, and takes the rest.


class Node(Nested):
    def __init__(self, instructions: Sequence[llvm.Value], last: llvm.Value) -> None:
        super().__init__()
        self.instructions = list(instructions)
        self.last = last  # Its operand, if it has one, picks the edge or is returned.
        self.edges: list[Edge] = []
        self.live: dict[llvm.Value, None] = {}  # On entry. Its order is the same in every run.

    def assigned_in_loop(self) -> set[llvm.Value]:
        assigned = {value for node in self.loop for value in node.instructions}
        edges = (edge for node in self.loop for edge in node.edges if edge.target in self.loop)
        return assigned.union(*(edge.assigned for edge in edges))


class Graph:
    def __init__(self, function: llvm.Function) -> None:
        nodes = _link(function)
        _skip_conditions(function, nodes)
        self.is_reducible = True
        try:
            self.nodes = _nested(nodes[0])
        except TwoEntries:
            self.is_reducible = False
            _give_loops_one_entry(postorder(nodes[0], _targets)[::-1], nodes[0])
            self.nodes = _nested(nodes[0])


def _targets(node: Node) -> list[Node]:
    return [edge.target for edge in node.edges]


def _nested(entry: Node) -> list[Node]:
    for node in postorder(entry, _targets):
        node.successors = _targets(node)
    return nest(entry)


def _link(function: llvm.Function) -> list[Node]:
    nodes: dict[str, Node] = {}
    assigned: defaultdict[tuple[str, str], dict[llvm.Value, llvm.Value]] = defaultdict(dict)
    for block in function.blocks:
        *instructions, last = block.instructions
        nodes[block.label] = Node([each for each in instructions if each.opcode != "phi"], last)
        for phi in (each for each in instructions if each.opcode == "phi"):
            for source, operand in zip(phi.labels, phi.operands, strict=True):
                assigned[source, block.label][phi] = operand
    for source, node in nodes.items():
        labels, numbers = list(node.last.labels), node.last.literal
        if node.last.opcode == "br":
            labels, numbers = labels[::-1], [1][: len(labels) - 1]
        cases: dict[str, list[int]] = {}
        for label, number in zip(labels[1:], numbers or (), strict=True):
            if label != labels[0]:
                cases.setdefault(label, []).append(number)
        for label in (*cases, *labels[:1]):
            node.edges.append(Edge(nodes[label], assigned[source, label], cases.get(label, [])))
    return list(nodes.values())


def _skip_conditions(function: llvm.Function, nodes: list[Node]) -> None:
    """A loop's `a && b` is a phi that a branch tests. An edge that settles it goes straight on."""
    uses = Counter(operand for each in function.instructions for operand in each.operands)
    phis = Counter(
        position
        for position, block in enumerate(function.blocks)
        for each in block.instructions
        if each.opcode == "phi"
    )
    only_tests = {
        node
        for position, node in enumerate(nodes)
        if phis[position] == 1 and not node.instructions and len(node.edges) == 2
        if node.last.opcode == "br" and uses[node.last.operands[0]] == 1
    }
    arrivals = [(source, edge) for source in nodes for edge in source.edges]
    order = {node: position for position, node in enumerate(nodes)}
    only_tests -= {edge.target for source, edge in arrivals if order[edge.target] <= order[source]}
    for _, edge in arrivals:
        if edge.target in only_tests:
            truth = edge.assigned.get(edge.target.last.operands[0])
            if truth and truth.opcode == "number":
                onward = edge.target.edges[0 if truth.literal else 1]
                edge.target, edge.assigned = onward.target, dict(onward.assigned)


def _give_loops_one_entry(region: list[Node], entry: Node) -> None:
    """A loop with several entries gets a header that picks among them, so no code is copied."""
    for loop in _cycles(region):
        inside = set(loop)
        edges = [(node, edge) for node in postorder(entry, _targets) for edge in node.edges]
        entered = {edge.target for node, edge in edges if node not in inside}
        entries = [node for node in loop if node in entered]
        if len(entries) == 1:
            loop.remove(entries[0])
        else:
            word = llvm.integer(32)
            choice = llvm.Value("phi", word)
            choice.name = "entry"
            header = Node((), llvm.Value("switch", llvm.VOID, [choice]))
            header.edges = [Edge(node, cases=[n]) for n, node in enumerate(entries)]
            header.edges[-1].cases = []
            for _, edge in edges:
                if edge.target in entries:
                    number = llvm.Value("number", word, literal=entries.index(edge.target))
                    edge.target, edge.assigned = header, edge.assigned | {choice: number}
        _give_loops_one_entry(loop, entry)


def _cycles(region: list[Node]) -> Iterator[list[Node]]:
    """The strongly connected components of more than one node, by Kosaraju's method."""
    unplaced = set(region)
    sources = defaultdict(list)
    for node in region:
        for target in _targets(node):
            sources[target].append(node)

    def onward(node: Node | None) -> list[Node]:
        return [target for target in _targets(node) if target in unplaced] if node else region

    for start in reversed(postorder(None, onward)):
        if start and start in unplaced:
            component = postorder(start, lambda node: filter(unplaced.__contains__, sources[node]))
            unplaced.difference_update(component)
            if len(component) > 1:
                yield component[::-1]


def find_live_values(graph: Graph) -> None:
    nodes = graph.nodes
    arrivals = defaultdict(list)
    for node in nodes:
        for edge in node.edges:
            arrivals[edge.target].append((node, edge))
    home = {value: node for node in nodes for value in node.instructions}
    for user in nodes:
        used = [operand for each in (*user.instructions, user.last) for operand in each.operands]
        used += [operand for edge in user.edges for operand in edge.assigned.values()]
        for value in used:
            pending = [user] if value.name else []
            while pending:
                node = pending.pop()
                if value not in node.live and home.get(value) is not node:
                    node.live[value] = None
                    pending += [n for n, edge in arrivals[node] if value not in edge.assigned]
