"""A run's copy of its log, as frames, from which it resumes."""

from pathlib import Path

from dqnx.logs.episodes import Episodes
from dqnx.storage.files import read_tensors, write_tensors


def save_episodes(path: Path, episodes: Episodes) -> None:
    path.parent.mkdir(exist_ok=True)
    arrays = {name: array for name, array in vars(episodes).items() if array is not None}
    write_tensors(path, "log", arrays, {})


def load_episodes(path: Path) -> Episodes:
    return Episodes(**read_tensors(path, "log")[0])
