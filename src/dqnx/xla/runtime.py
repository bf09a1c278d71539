"""Sets JAX up for many short calls."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import jax
import platformdirs

from dqnx.xla.fusion import on_cpu
from dqnx.xla.gpu import prepare_gpu

# JAX reads through the whole folder to store one entry, so a large cache slows every compilation.
CACHE_BYTES = 32 << 20
TINY_PRODUCTS = 300_000


@functools.cache
def prepare_jax() -> None:
    """Call before the first computation. Options that the user has changed stay as they are."""
    prepare_gpu()
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        # JAX's own queue would make each action wait behind the updates that it should overlap.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Entries are machine code, so the folder is the user's own.
        folder = platformdirs.user_cache_path("dqnx")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            heal_cache(folder)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        _change_default("jax_persistent_cache_min_compile_time_secs", 1.0, 0)
        # A size limit also makes JAX lock the folder while it writes.
        _change_default("jax_compilation_cache_max_size", -1, CACHE_BYTES)


def heal_cache(folder: Path) -> None:
    """JAX writes an entry and then its time. A kill in between would stop all caching for good."""
    with contextlib.suppress(filelock.Timeout), filelock.FileLock(folder / ".lockfile", timeout=1):
        names = {file.name for file in os.scandir(folder)}
        for name in names:
            if name.endswith("-cache") and name.removesuffix("cache") + "atime" not in names:
                (folder / name).unlink()


def _change_default(option: str, jax_default: Any, value: Any) -> None:
    if jax.config.values[option] == jax_default and option.upper() not in os.environ:
        jax.config.update(option, value)


def tuned_jit(function: Callable, products: int | None = None, **arguments: Any) -> Any:
    """`jax.jit` for a function that is called often.

    Give `products` if it has the cores to itself: the multiplications in its largest matrix
    product, or 0 for convolutions.
    """
    # XLA's default order of kernels hands small ones from core to core, which outlasts their work.
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    options |= {} if products is None else _kernel_options(products)
    usable = on_cpu() and _accepts(*options.items())
    return jax.jit(function, compiler_options=options if usable else None, **arguments)


def _kernel_options(products: int) -> dict[str, Any]:
    # XLA's newer kernels keep a middling product on one core, and take long to set up for a tiny
    # one. Its older kernels do neither. Waking a second core for a short loop outlasts the loop.
    newer_kernels = "xla_cpu_experimental_ynn_fusion_type"
    whole_loops = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
    if products == 0:
        return {newer_kernels: ""}
    if products < TINY_PRODUCTS:
        return whole_loops | {newer_kernels: "", "xla_cpu_multi_thread_eigen": False}
    if 2e6 < products < 6e6:
        return whole_loops | {newer_kernels: "LIBRARY_FUSION_TYPE_REDUCE"}
    return {}


@functools.cache
def _accepts(*options: tuple[str, Any]) -> bool:
    """An experimental option may be gone in a later JAX."""
    try:
        jax.jit(abs, compiler_options=dict(options))(0.0)
    except (jax.errors.JaxRuntimeError, ValueError):
        return False
    return True
