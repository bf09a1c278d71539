"""A state tree on disk. Replay's rings are saved as segments of their new rows, and one rename
of the file that lists them commits the checkpoint."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from dqnx.replay.ring import Replay
from dqnx.storage.files import read_tensors, write_tensors
from dqnx.storage.trees import from_tensors, to_tensors

SEGMENT_BYTES = 1 << 24
WRITERS = 3  # threads, so that summing and copying go on while the disk is waited for
# Each ring of a replay, and its count of rows ever written.
_RINGS = {"frames": "frame_count", "records": "step_count"}


class Segment(NamedTuple):
    ring: str
    start: int
    end: int

    @property
    def file_name(self) -> str:
        return f"{self.ring}-{self.start}-{self.end}.safetensors"


class Checkpoint:
    def __init__(self, folder: Path):
        self.folder, self.path = folder, folder / "checkpoint.safetensors"
        self._segments: list[Segment] = []

    def exists(self) -> bool:
        return self.path.exists()

    def facts(self) -> dict[str, Any]:
        return read_tensors(self.path, "checkpoint")[1] if self.exists() else {}

    def save(self, tree: Any, facts: dict[str, Any]) -> None:
        """`tree` holds one Replay, anywhere."""
        self.folder.mkdir(exist_ok=True)
        replay, segments = _find_replay(tree), []
        for name, counter in _RINGS.items():
            ring, count = getattr(replay, name), int(getattr(replay, counter))
            oldest, rows = max(count - len(ring), 0), _segment_rows(ring)
            kept = [old for old in self._segments if old.ring == name and old.end > oldest]
            starts = range(kept[-1].end if kept else oldest, count, rows)
            new = [Segment(name, start, min(start + rows, count)) for start in starts]
            with ThreadPoolExecutor(WRITERS) as writers:
                list(writers.map(functools.partial(self._write_segment, ring), new))
            segments += kept + new
        tensors = to_tensors(_with_rings(tree, dict.fromkeys(_RINGS)))
        write_tensors(self.path, "checkpoint", tensors, facts | {"segments": segments})
        self._segments = segments
        needed = {self.path.name, *(segment.file_name for segment in segments)}
        for pattern in ("frames-*.safetensors", "records-*.safetensors", ".*.partial"):
            for file in self.folder.glob(pattern):
                if file.name not in needed:
                    file.unlink()

    def load(self, like: Any) -> tuple[Any, dict[str, Any]]:
        """Fills the rings of `like` in place, so replay is never in memory twice."""
        tensors, facts = read_tensors(self.path, "checkpoint")
        tree = from_tensors(_with_rings(like, dict.fromkeys(_RINGS)), tensors, self.path)
        rings = {name: getattr(_find_replay(like), name) for name in _RINGS}
        self._segments = [Segment(*fields) for fields in facts["segments"]]
        for segment in self._segments:
            ring = rings[segment.ring]
            data = read_tensors(self.folder / segment.file_name, "replay")[0]["rows"]
            padded = np.pad(data, ((0, max(_segment_rows(ring) - len(data), 0)), (0, 0)))
            rings[segment.ring] = _put(ring, segment.start, len(data), padded)
        return _with_rings(tree, rings), facts

    def _write_segment(self, ring: Array, segment: Segment) -> None:
        rows = np.asarray(_take(ring, segment.start, _segment_rows(ring)))
        tensors = {"rows": rows[: segment.end - segment.start]}
        write_tensors(self.folder / segment.file_name, "replay", tensors, {})


def _segment_rows(ring: Array) -> int:
    return min(len(ring), max(SEGMENT_BYTES * len(ring) // ring.nbytes, 1), 1 << 16)


@functools.partial(jax.jit, static_argnums=2)
def _take(ring: Array, start: int, rows: int) -> Array:
    return ring[(start + jnp.arange(rows)) % len(ring)]


@functools.partial(jax.jit, donate_argnums=0)
def _put(ring: Array, start: int, count: int, rows: Array) -> Array:
    offsets = jnp.arange(len(rows))
    slots = jnp.where(offsets < count, (start + offsets) % len(ring), len(ring))
    return ring.at[slots].set(rows, mode="drop")


def _is_replay(node: Any) -> bool:
    return isinstance(node, Replay)


def _find_replay(tree: Any) -> Replay:
    return next(filter(_is_replay, jax.tree.leaves(tree, is_leaf=_is_replay)))


def _with_rings(tree: Any, rings: dict[str, Any]) -> Any:
    return jax.tree.map(
        lambda node: node._replace(**rings) if _is_replay(node) else node, tree, is_leaf=_is_replay
    )
