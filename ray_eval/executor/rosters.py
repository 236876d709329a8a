"""Decides which replicas each of a model's generate actors may use."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from ray_eval.executor.router import Server


class Demand(NamedTuple):
    # The node whose replicas the actor feeds.
    node: str
    # Its samples that wait for a replica, and those that each replica has.
    waiting: int
    loads: Mapping[str, int]


def servers_for(
    actors: Sequence[Demand], nodes: Mapping[str, Collection[Server]], *, has_more_blocks: bool
) -> list[tuple[Server, ...]]:
    """`nodes` has the ready replicas of each node that has any replica, ready or starting.

    An actor feeds those of its own node. A block never moves to another actor, so the rules below
    move replicas instead.
    """
    own = [[*nodes.get(actor.node, ())] for actor in actors]
    if has_more_blocks:
        # An actor with no node of its own shares a replica, first one that no actor feeds yet.
        fed = {actor.node for actor in actors}
        ready = [it for node in sorted(nodes, key=fed.__contains__) for it in nodes[node]]
        homeless = (mine for it, mine in zip(actors, own, strict=True) if it.node not in nodes)
        for mine, server in zip(homeless, cycle(ready)):
            mine.append(server)
    else:
        # At the end, the replicas of actors with nothing left to start go to those with some.
        behind = sorted(
            (at for at, it in enumerate(actors) if it.waiting), key=lambda at: -actors[at].waiting
        )
        busy = {actors[at].node for at in behind}
        spare = [it for node in nodes if node not in busy for it in nodes[node]]
        loads = sum((Counter(actor.loads) for actor in actors), Counter[str]())
        for server, at in zip(spare, cycle(behind)):
            others = loads[server.name] - actors[at].loads.get(server.name, 0)
            own[at].append(replace(server, reserved=others))
    return [tuple(servers) for servers in own]
