"""Puts any pool's envs in workers: on this machine, or on the nodes of a cluster."""

import functools
import itertools

from dqnx.envs.base import Pool
from dqnx.envs.cluster import Cluster
from dqnx.envs.ray_worker import Nodes
from dqnx.envs.rebuilding import RebuildingWorker
from dqnx.envs.standby import StandbyPool
from dqnx.envs.workers import MakeShare, WorkerPool, split
from dqnx.errors import InputError


def in_workers(
    make_share: MakeShare, size: int, workers: int, cluster: str | None, standby: bool = False
) -> WorkerPool:
    """With `standby`, envs that have a worker each also get a spare copy each."""
    sizes = split(size, [1] * min(workers, size))
    if cluster:
        return ClusterPool(make_share, sizes, cluster, standby)
    return _local_pool(make_share, sizes, standby)


class ClusterPool(WorkerPool):
    """Each node has one actor, which serves a pool of that node's own workers. A call through Ray
    costs many times one through a pipe, and a round then takes only one for each node."""

    def __init__(self, make_share: MakeShare, sizes: list[int], address: str, standby: bool):
        self._cluster = Cluster(address)
        try:
            if not (cores := self._cluster.cores()):
                raise InputError(f"No node of the Ray cluster at {address} has a CPU to work on.")
            counts = zip(cores, split(len(sizes), [*cores.values()]), strict=True)
            workers, left = {node: count for node, count in counts if count}, iter(sizes)
            groups = [list(itertools.islice(left, count)) for count in workers.values()]
            totals = [sum(group) for group in groups]
            by_first = dict(zip(itertools.accumulate(totals, initial=0), groups, strict=False))
            nodes = Nodes(self._cluster, workers)
            starts = (functools.partial(nodes.start, share) for share in workers)
            on_node = functools.partial(_node_pool, make_share, by_first, standby)
            super().__init__(on_node, totals, lambda: RebuildingWorker(next(starts)))
        except BaseException:
            self._cluster.close()
            raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._cluster.close()


def _local_pool(make_share: MakeShare, sizes: list[int], standby: bool) -> WorkerPool:
    if standby and max(sizes) == 1:
        return StandbyPool(make_share, len(sizes))
    return WorkerPool(make_share, sizes)


def _node_pool(
    make_share: MakeShare, sizes: dict[int, list[int]], standby: bool, first: int, _: int
) -> Pool:
    return _local_pool(functools.partial(_shifted, make_share, first), sizes[first], standby)


def _shifted(make_share: MakeShare, by: int, first: int, count: int) -> Pool:
    return make_share(by + first, count)
