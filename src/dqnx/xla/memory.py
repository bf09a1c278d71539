"""How much memory a run may still take."""

from pathlib import Path

import jax
import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version of Linux's control groups: the folder, the limit, the use, and the part of the
# use that is only cached files.
_VERSIONS = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def free_bytes() -> int:
    """On the device that learns, and on the host, through which a checkpoint passes."""
    stats = jax.devices()[0].memory_stats()
    on_card = [stats["bytes_limit"] - stats["bytes_in_use"]] if stats else []
    return min([*on_card, psutil.virtual_memory().available, *_left_in_containers()])


def _left_in_containers() -> list[int]:
    """A container, or a cluster's job, is killed at its own limit however free the host is."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    memberships = [line.split(":", 2)[1:] for line in lines]
    left = []
    for controller, limit, use, cached in _VERSIONS:
        own = [
            Path(path.lstrip("/")) for names, path in memberships if controller in names.split(",")
        ]
        for group in (group for path in own for group in (path, *path.parents)):
            folder = CGROUPS / controller / group
            if (folder / limit).exists() and (
                most := (folder / limit).read_text().strip()
            ) != "max":
                stats = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                left.append(int(most) - int((folder / use).read_text()) + int(stats.get(cached, 0)))
    return left
