"""Deep Q-Networks on JAX. Each name loads on first use, so importing this does not load JAX."""

import gymnasium
import lazy_loader

__version__ = "0.1.0"
# The public names are those of `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register("dqnx/Corridor-v0", entry_point="dqnx.envs.corridor:Corridor")
