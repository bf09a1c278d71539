"""Atomic, durable writes, and tensor files that carry their kind, version and checksum."""

import errno
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from dqnx.errors import InputError
from dqnx.storage.formats import FORMAT, Tensors, check_format, upgrade


def write_atomic(path: Path, data: bytes) -> None:
    """After a crash at any moment, `path` holds either all its old bytes or all the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:  # Some network and container mounts cannot sync a folder.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
                raise
        finally:
            os.close(folder)


def output_path(name: str | Path, *suffixes: str) -> Path:
    """Checks, before any work, that a result can go there. The suffix guards other files."""
    path = Path(name).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{path} must be a file name that ends in {' or '.join(suffixes)}.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    return path


def write_tensors(path: Path, kind: str, tensors: Tensors, facts: dict[str, Any]) -> None:
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    text = json.dumps(facts)
    checksum = _checksum(tensors, text)
    header = {"dqnx": kind, "format": str(FORMAT), "facts": text, "checksum": checksum}
    write_atomic(path, safetensors.numpy.save(tensors, header))


def read_tensors(path: Path, kind: str) -> tuple[Tensors, dict[str, Any]]:
    foreign = InputError(f"{path} is not a dqnx {kind} file.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            if header.get("dqnx") != kind:
                raise foreign
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    except safetensors.SafetensorError as error:
        with path.open("rb") as raw:
            start = raw.read(32)
        # Ours begin with the length of their header, then their metadata.
        ours = b'{"__metadata__"'.startswith(start[8:23]) and not any(start[4:8])
        raise (damaged(path, str(error)) if ours else foreign) from error
    check_format(path, header.get("format"))
    if _checksum(tensors, header.get("facts", "")) != header.get("checksum"):
        raise damaged(path, "its checksum does not match")
    facts = json.loads(header["facts"])
    upgrade(path, kind, header.get("format"), tensors, facts)
    return tensors, facts


def write_json(path: Path, facts: dict[str, Any]) -> None:
    write_atomic(path, json.dumps({"format": FORMAT} | facts, indent=1).encode())


def read_json(path: Path, kind: str, unmarked_format: int | None = None) -> dict[str, Any]:
    """`unmarked_format` is that of files of this kind which do not say theirs."""
    try:
        facts = json.loads(path.read_bytes())
        version = facts.pop("format", unmarked_format)
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(path, str(error)) from error
    upgrade(path, kind, version, {}, facts)
    return facts


def damaged(path: Path, how: str) -> InputError:
    return InputError(f"{path} is damaged: {how}.")


def _checksum(tensors: Tensors, text: str) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(tensors.items()):
        total = zlib.crc32(f"{name}{array.shape}{array.dtype.name}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8), total)  # type: ignore[arg-type]
    return f"{total:08x}"
