"""The transportation problem by successive shortest paths (Ahuja, Magnanti and Orlin, 1993, ch. 9).

Each row starts at its cheapest candidate under the given prices, which breaks only the limits. A
phase runs Dijkstra's algorithm from all clusters that have too many rows, lowers each price by its
distance, and moves rows along the shortest paths, which are then free.

Paths run over the k clusters, not the rows (Tokuyama and Nakano, 1995): the edge from a to b is a
heap of the rows in a that list b, by what the move would cost. Only a row whose copies are split
between clusters is visited by itself. Node k is the sink, of price zero. It takes a *quota* within
the limits from each cluster: the most where the price is positive, and the least where negative.
"""

from typing import NamedTuple

import numpy as np

from fastcluster_engine.algorithms.interrupts import WORK_PER_INTERRUPT_CHECK
from fastcluster_engine.algorithms.kmeans.constrained.candidates import Candidates, power_of_two
from fastcluster_engine.algorithms.kmeans.constrained.pairing_heap import NODE, NONE, insert, remove
from fastcluster_engine.algorithms.kmeans.constrained.supplies import Limits
from fastcluster_engine.kernels.runtime.jit import device_function, inlined, kernel

_EDGE = np.dtype([("cost", "f8"), ("target", "i4"), ("root", "i4")], align=True)
"""A heap of candidates, and a copy of its least key, which is infinite if it is empty."""
_STEP = np.dtype([("parent", "i4"), ("leaves", "i4"), ("enters", "i4"), ("row", "i4")], align=True)
"""How a path reaches a node: a row moves between two candidates. To and from the sink none does."""
_BLOCKED = -2
"""The parent of a node whose path can carry no more. That of a source is `NONE`."""
_LOOSE, _PHASE = range(2)
_WORK_PER_NODE = 64
"""What visiting a node or filing a row takes, in values read."""


class Flow(NamedTuple):
    """Rows at their candidates. Each is at one that is cheapest under `prices`."""

    amounts: np.ndarray
    """For each candidate, the int32 number of copies of its row that are there."""
    homes: np.ndarray
    """For each row, one of its candidates that has any."""
    prices: np.ndarray
    """For each cluster, and last for the sink."""
    quotas: np.ndarray
    excess: np.ndarray
    """The rows in each cluster beyond its quota, and last the quotas' sum beyond the rows."""

    @classmethod
    def cheapest(
        cls, candidates: Candidates, supplies: np.ndarray, prices: np.ndarray, limits: Limits
    ) -> "Flow":
        """Each row at its cheapest candidate, whatever the sizes."""
        homes, amounts = candidates.cheapest(prices), np.zeros(len(candidates.costs), np.int32)
        amounts[homes] = supplies
        sizes = np.bincount(candidates.clusters[homes], supplies, len(prices)).astype(np.int64)
        quotas = np.select([prices < 0, prices > 0], limits, sizes.clip(*limits))
        excess = np.append(sizes - quotas, quotas.sum() - sizes.sum())
        return cls(amounts, homes, np.append(prices, 0), quotas, excess)

    @property
    def misplaced(self) -> int:
        """How many rows have to move, at the least."""
        return int(self.excess.clip(0).sum())

    @property
    def sizes(self) -> np.ndarray:
        return self.quotas + self.excess[:-1]


class _Graph(NamedTuple):
    """The residual graph. Rows that have moved are *loose*: in no heap until the next phase."""

    nodes: np.ndarray
    """A heap node for each candidate, whose `heap` is its edge."""
    rows: np.ndarray
    """The row of each candidate."""
    edges: np.ndarray
    starts: np.ndarray
    """Cluster a has the places `starts[a]:starts[a + 1]` of `edges` and `slots`: a power of two."""
    ends: np.ndarray
    """Where the edges that it has so far end."""
    slots: np.ndarray
    """For each cluster, a hash table from a target to its edge."""
    loose: np.ndarray
    visits: np.ndarray
    """For each row: `NONE` if it is in the heaps, or else the last phase that visited it."""
    split: np.ndarray
    """For each cluster, a list by `sibling` of its candidates that have some of a row's copies."""
    counters: np.ndarray
    """The count of loose rows, and the number of the phase."""


class _Paths(NamedTuple):
    """A forest of shortest paths."""

    queue: np.ndarray
    """A heap node for each cluster and the sink, whose key is its distance."""
    steps: np.ndarray
    reached: np.ndarray
    """The nodes that lack rows, nearest first."""


def balance(flow: Flow, candidates: Candidates, supplies: np.ndarray, limits: Limits) -> bool:
    """Move rows until `flow` is the cheapest within the limits. False if the candidates allow none.

    Either way its prices are left relative to the sink's.
    """
    if flow.excess.any():
        k = len(flow.quotas)
        graph = _empty_graph(candidates, k)
        paths = _Paths(np.empty(k + 1, NODE), np.empty(k + 1, _STEP), np.empty(k + 1, np.int64))
        while _run_phases(flow, candidates, supplies, limits, graph, paths):
            pass
        _settle_prices(flow, limits)
    return not flow.excess.any()


def _empty_graph(candidates: Candidates, k: int) -> _Graph:
    lengths = np.diff(candidates.starts)
    rows = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
    # The most edges that each cluster could come to have.
    targets = np.bincount(candidates.clusters, (lengths - 1)[rows], k).astype(np.int64)
    starts = np.append(0, power_of_two(np.clip(2 * targets, 1, k)).cumsum())
    return _Graph(
        nodes=np.empty(len(rows), NODE),
        rows=rows,
        edges=np.empty(starts[-1], _EDGE),
        starts=starts,
        ends=starts[:-1].copy(),
        slots=np.full(starts[-1], NONE, np.int32),
        loose=np.arange(len(lengths), dtype=np.int32),
        visits=np.zeros(len(lengths), np.int32),
        split=np.empty(k, np.int32),
        counters=np.array([len(lengths), 0]),
    )


def _settle_prices(flow: Flow, limits: Limits) -> None:
    """Shift the prices, and undo any rounding that would give one the wrong sign."""
    prices = flow.prices[:-1]
    if limits.least == limits.most:  # The sink is then joined to nothing.
        prices -= np.sort(prices)[len(prices) // 2]
    else:
        prices -= flow.prices[-1]
        prices[np.where(prices > 0, flow.quotas < limits.most, flow.quotas > limits.least)] = 0


@kernel
def _run_phases(
    flow: Flow,
    candidates: Candidates,
    supplies: np.ndarray,
    limits: Limits,
    graph: _Graph,
    paths: _Paths,
) -> bool:
    """Returns whether there is more to do."""
    work = 0
    while work < WORK_PER_INTERRUPT_CHECK:
        work += _WORK_PER_NODE * graph.counters[_LOOSE]
        _file_loose_rows(flow, candidates, supplies, graph)
        graph.counters[_PHASE] += 1
        reached, scanned = _dijkstra(flow, candidates, limits, graph, paths)
        if not reached:
            return False
        farthest = paths.queue[paths.reached[reached - 1]].key
        for node in range(len(flow.prices)):
            flow.prices[node] -= min(paths.queue[node].key, farthest)
        for i in range(reached):
            _augment(flow, candidates, limits, graph, paths.steps, paths.reached[i])
        work += scanned
    return True


@device_function
def _file_loose_rows(
    flow: Flow, candidates: Candidates, supplies: np.ndarray, graph: _Graph
) -> None:
    """Put each loose row into its cluster's heaps, or if it is split into its clusters' lists."""
    for cluster in range(len(graph.split)):
        graph.split[cluster] = NONE
    kept = 0
    for i in range(graph.counters[_LOOSE]):
        row = graph.loose[i]
        home, listed = flow.homes[row], range(candidates.starts[row], candidates.starts[row + 1])
        if flow.amounts[home] < supplies[row]:
            graph.loose[kept], kept = row, kept + 1
            for at in listed:
                if flow.amounts[at]:
                    cluster = candidates.clusters[at]
                    graph.nodes[at].sibling, graph.split[cluster] = graph.split[cluster], at
            continue
        graph.visits[row] = NONE
        for at in listed:
            if at != home:
                number = _edge_between(graph, candidates.clusters[home], candidates.clusters[at])
                edge, cost = graph.edges[number], candidates.costs[at] - candidates.costs[home]
                edge.root = insert(graph.nodes, edge.root, at, cost)
                edge.cost = min(edge.cost, cost)
                graph.nodes[at].heap = number
    graph.counters[_LOOSE] = kept


@inlined
def _edge_between(graph: _Graph, cluster: int, target: int) -> int:
    """The number of the edge, which is made if there is none."""
    first = graph.starts[cluster]
    mask = graph.starts[cluster + 1] - first - 1
    slot = target & mask
    while graph.slots[first + slot] != NONE:
        number = graph.slots[first + slot]
        if graph.edges[number].target == target:
            return number
        slot = (slot + 1) & mask
    number = graph.ends[cluster]
    graph.slots[first + slot], graph.ends[cluster] = number, number + 1
    edge = graph.edges[number]
    edge.cost, edge.target, edge.root = np.inf, target, NONE
    return number


@inlined
def _loosen(flow: Flow, candidates: Candidates, graph: _Graph, row: int) -> None:
    """Take a row out of the heaps."""
    for at in range(candidates.starts[row], candidates.starts[row + 1]):
        if at != flow.homes[row]:
            edge = graph.edges[graph.nodes[at].heap]
            edge.root = remove(graph.nodes, edge.root, at)
            edge.cost = np.inf if edge.root == NONE else graph.nodes[edge.root].key
    graph.loose[graph.counters[_LOOSE]], graph.visits[row] = row, 0
    graph.counters[_LOOSE] += 1


@device_function
def _dijkstra(
    flow: Flow, candidates: Candidates, limits: Limits, graph: _Graph, paths: _Paths
) -> tuple[int, int]:
    """Search until all nodes that lack rows are reached. Returns how many were, and the work."""
    queue, prices, sink = paths.queue, flow.prices, len(flow.quotas)
    root, lacking, reached, work = NONE, 0, 0, len(prices)
    for node in range(len(prices)):
        queue[node].key, paths.steps[node].parent = np.inf, NONE
        lacking += flow.excess[node] < 0
        if flow.excess[node] > 0:
            root = insert(queue, root, node, 0.0)
    while root != NONE and reached < lacking:
        node, root = root, remove(queue, root, root)
        if flow.excess[node] < 0:
            paths.reached[reached], reached = node, reached + 1
        base = queue[node].key - prices[node]
        if node == sink:
            for other in range(sink):
                if flow.quotas[other] > limits.least:
                    root = _relax(paths, root, node, other, base + prices[other], NONE, NONE)
            continue
        if flow.quotas[node] < limits.most:
            root = _relax(paths, root, node, sink, base + prices[sink], NONE, NONE)
        for number in range(graph.starts[node], graph.ends[node]):
            edge = graph.edges[number]
            distance = base + (edge.cost + prices[edge.target])
            root = _relax(paths, root, node, edge.target, distance, NONE, edge.root)
        work += _WORK_PER_NODE + graph.ends[node] - graph.starts[node]
        part = graph.split[node]
        while part != NONE:
            row = graph.rows[part]
            if graph.visits[row] != graph.counters[_PHASE]:  # Its parts are all equally far.
                graph.visits[row] = graph.counters[_PHASE]
                for at in range(candidates.starts[row], candidates.starts[row + 1]):
                    other, cost = candidates.clusters[at], candidates.costs[at]
                    distance = base + ((cost - candidates.costs[part]) + prices[other])
                    root = _relax(paths, root, node, other, distance, part, at)
                    work += 1
            part = graph.nodes[part].sibling
    for node in range(len(prices)):  # Rows' homes change as they move, so they are noted now.
        step = paths.steps[node]
        if step.parent != NONE and step.enters != NONE:
            step.row = graph.rows[step.enters]
            step.leaves = flow.homes[step.row] if step.leaves == NONE else step.leaves
    return reached, work


@inlined
def _relax(
    paths: _Paths, root: int, node: int, other: int, distance: float, leaves: int, enters: int
) -> int:
    """Offer `other` a path through `node`, and return the queue's root."""
    known = paths.queue[other].key
    # Rounding can make an edge negative, which would reopen a node that is done.
    if distance < known and paths.queue[node].key < known:
        if known < np.inf:
            root = remove(paths.queue, root, other)
        step = paths.steps[other]
        step.parent, step.leaves, step.enters = node, leaves, enters
        return insert(paths.queue, root, other, max(distance, paths.queue[node].key))
    return root


@device_function
def _augment(
    flow: Flow, candidates: Candidates, limits: Limits, graph: _Graph, steps: np.ndarray, end: int
) -> None:
    """Send as much as the path to `end` can still carry."""
    node, amount, sink = end, -flow.excess[end], len(flow.quotas)
    while amount and steps[node].parent != NONE:
        parent = steps[node].parent
        if parent == _BLOCKED:
            amount = 0
        elif node == sink:
            amount = min(amount, limits.most - flow.quotas[parent])
        elif parent == sink:
            amount = min(amount, flow.quotas[node] - limits.least)
        else:
            amount = min(amount, flow.amounts[steps[node].leaves])
        node = parent if amount else node
    source, amount = node, min(amount, max(flow.excess[node], 0))
    flow.excess[source] -= amount
    flow.excess[end] += amount
    node = end
    while node != source:
        step = steps[node]
        parent = step.parent
        if not amount:
            step.parent = _BLOCKED
        elif node == sink:
            flow.quotas[parent] += amount
        elif parent == sink:
            flow.quotas[node] -= amount
        else:
            if graph.visits[step.row] == NONE:
                _loosen(flow, candidates, graph, step.row)
            flow.amounts[step.leaves] -= amount
            flow.amounts[step.enters] += amount
            flow.homes[step.row] = step.enters
        node = parent
