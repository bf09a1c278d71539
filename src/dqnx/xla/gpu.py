"""Sets XLA up for a GPU. It reads its variables once, at the process's first computation."""

import importlib.util
import os


def prepare_gpu() -> None:
    """What the user has set stays as it is."""
    if importlib.util.find_spec("jax_plugins") is None:  # JAX has only the CPU.
        return
    # JAX would take three quarters of the card at once, and leave no room for a second run.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
