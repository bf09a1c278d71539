"""A worker that is an actor on a node of a Ray cluster."""

import collections
from typing import Any

from dqnx.envs.cluster import Cluster
from dqnx.envs.serving import Call, Server, WorkerDied


class RayWorker:
    def __init__(self, cluster: Cluster, node: str):
        self._ray = ray = cluster.ray
        # Else Ray may put every actor on one node. If that node has gone, the first call fails.
        place = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
        # Envs that wait outnumber the cores, so an actor that reserved them would never start.
        self._actor = ray.remote(Server).options(num_cpus=0, scheduling_strategy=place).remote()
        self._pending: Any = None

    def send(self, calls: list[Call]) -> None:
        self._pending = self._actor.answer.remote(calls)

    def receive(self) -> list[Any]:
        try:
            return self._ray.get(self._pending)
        except self._ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2].strip().removesuffix(".")
            raise WorkerDied(f"A worker on the cluster was lost: {cause}.") from None

    def dismiss(self) -> None:
        self._pending = self._actor.close.remote()

    def end(self, seconds: float) -> None:
        if seconds:
            self._ray.wait([self._pending], timeout=seconds)
        self._ray.kill(self._actor)


class Nodes:
    """Decides where each share of the envs lives, and where it goes when that place is lost."""

    def __init__(self, cluster: Cluster, workers: dict[str, int]):
        self._cluster, self._workers = cluster, workers
        self._load = collections.Counter(workers)
        self._homes: dict[str, str] = {}  # of each share, by the node that it was first meant for
        # Ray takes some seconds to call a node dead.
        self._losses: collections.Counter[str] = collections.Counter()

    def start(self, share: str) -> RayWorker:
        """A second call for a share means that its worker was lost."""
        node, count = share, self._workers[share]
        if lost := self._homes.get(share):
            self._losses[lost] += 1
            self._load[lost] -= count
            cores = self._cluster.cores() or {lost: 1}
            node = min(cores, key=lambda n: (self._losses[n], (self._load[n] + count) / cores[n]))
            self._load[node] += count
        self._homes[share] = node
        return RayWorker(self._cluster, node)
