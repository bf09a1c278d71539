"""What worker processes share."""

import contextlib
import os
import threading
import time

import psutil


def follow(parent_id: int) -> None:
    """Ends this process, and all that it started, once its parent has been killed."""

    def watch() -> None:
        while os.getppid() == parent_id and psutil.pid_exists(parent_id):
            time.sleep(0.2)
        kill_family(os.getpid())

    threading.Thread(target=watch, daemon=True).start()


def cores() -> int:
    """Those that this process may use, also inside a container."""
    import loky

    return loky.cpu_count()


def family_bytes() -> int:
    """The memory of this process, and of all that it started."""
    process, total = psutil.Process(), 0
    for member in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def kill_family(process_id: int) -> None:
    """An env's simulator is often a process of its own."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(process_id)
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
