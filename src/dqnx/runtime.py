"""Sets JAX up for many short calls, and knows how much memory there is."""

import functools
import os

import jax
import platformdirs
import psutil

CACHE_BYTES = 1 << 30


@functools.cache
def prepare_jax() -> None:
    """Call before the first computation. What the user has set in JAX stays as it is."""
    if "JAX_CPU_ENABLE_ASYNC_DISPATCH" not in os.environ:
        # JAX's own queue would make each action wait behind the updates that it should overlap.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        # Entries are machine code, so the folder is the user's own.
        folder = platformdirs.user_cache_path("dqnx")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            return
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # A size limit also makes JAX lock the folder while it writes.
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)


def free_bytes() -> int:
    """Memory still free on the device that learns."""
    stats = jax.devices()[0].memory_stats()
    if stats:
        return stats["bytes_limit"] - stats["bytes_in_use"]
    return psutil.virtual_memory().available
