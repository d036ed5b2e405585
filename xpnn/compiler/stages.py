"""Splits a graph into stages, between which the caller may change some of the state from outside."""

from collections.abc import Sequence

from xpnn.compiler.builder import GraphBuilder
from xpnn.compiler.graph import BATCH, Graph, Node


def split_into_stages(graph: Graph, groups: Sequence[str]) -> dict[int, Graph]:
    """The stages that have work, by number. They run in turn on one batch, and each does all that it can.

    The graph writes only `groups`, and reads each as the caller left it: stage k runs after the caller has dealt with
    the first k. What a stage hands on is among its outputs, and must join the data of the later ones.
    """
    stage_of: dict[Node, int] = {}
    for node in graph.nodes:
        waits = node.op == "state" and node.variable[0] in groups
        stage_of[node] = (
            groups.index(node.variable[0]) + 1 if waits else max(map(stage_of.__getitem__, node.args), default=0)
        )

    # A value with a column per example is computed once and handed on. The others are small, and are computed again.
    computed: set[Node] = set()
    work: dict[int, set[Node]] = {}
    results = [*graph.updates.values(), *graph.outputs.values()]
    for stage in sorted({stage_of[node] for node in results}):
        needed = work[stage] = {node for node in results if stage_of[node] == stage}
        for node in reversed(graph.nodes):
            if node in needed and node not in computed:
                needed.update(node.args)
        computed |= {node for node in needed if node.args and node.columns == BATCH}

    stages: dict[int, Graph] = {}
    names = {node: f"%{position}" for position, node in enumerate(graph.nodes) if node in computed}
    handed_on: set[Node] = set()
    for stage, needed in work.items():
        builder, copies = GraphBuilder(), {}
        for node in filter(needed.__contains__, graph.nodes):
            if node in handed_on:
                copies[node] = builder.node("data", (), node.shape, node.dtype, names[node])
            elif node.op == "constant":
                copies[node] = builder.constant(graph.constants[node.number])
            else:
                args = tuple(copies[arg] for arg in node.args)
                copies[node] = builder.node(node.op, args, node.shape, node.dtype, node.attr)
        updates = {
            builder.node("state", (), old.shape, old.dtype, old.attr): copies[new]
            for old, new in graph.updates.items()
            if stage_of[new] == stage
        }
        wanted_later = set().union(*(nodes for later, nodes in work.items() if later > stage))
        outputs = {name: copies[node] for name, node in graph.outputs.items() if stage_of[node] == stage}
        fresh = [node for node in copies if node in names and node in wanted_later and node not in handed_on]
        stages[stage] = builder.finish(updates, outputs | {names[node]: copies[node] for node in fresh})
        handed_on.update(fresh)
    return stages
