"""Joins a Ray cluster, for a run's envs or for a study's runs."""

import logging
import socket

from dqnx.errors import InputError, import_extra


class Cluster:
    """A Ray that this process has already joined is used, and left as it is."""

    def __init__(self, address: str):
        self.ray = import_extra("ray", "ray", "A Ray cluster")
        self._ours = not self.ray.is_initialized()
        if self._ours:
            _check_reachable(address)
            try:
                self.ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error

    def cores(self) -> dict[str, float]:
        """Of each living node that takes work, by its id."""
        nodes = (node for node in self.ray.nodes() if node["Alive"])
        return {n["NodeID"]: n["Resources"]["CPU"] for n in nodes if n["Resources"].get("CPU")}

    def close(self) -> None:
        if self._ours:
            self.ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, colon, port = address.removeprefix("ray://").rpartition(":")
    if not colon:
        return
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {error}.") from error
