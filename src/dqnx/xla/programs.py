"""Compiled functions of a part, which parts that differ only in their dials share."""

import functools
import uuid
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from dqnx.xla import dials, shelf
from dqnx.xla.runtime import tuned_jit

_OPTIONS: Any = jax.config


class Program:
    """`function(part, *arguments)`, compiled. Only the last argument's shapes may vary by call.

    `products` is as for `tuned_jit`, and `donate` counts among the arguments.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        part: Any,
        products: int | None = None,
        donate: tuple[int, ...] = (),
    ):
        blank, words = dials.take_out(part)
        self._dials = jax.device_put(words)
        self._code = _shared_code(function, blank, products, donate)
        self._cases: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        last = arguments[-1]
        shapes = last.shape if type(last) is np.ndarray else _signature(last)
        case = shapes, _OPTIONS.jax_default_device, _OPTIONS.jax_default_matmul_precision
        if not (compiled := self._cases.get(case)):
            compiled = self._cases[case] = self._code.compiled_for(self._dials, *arguments)
        return compiled(self._dials, *arguments)

    def lower(self, *arguments: Any) -> jax.stages.Lowered:
        """For looking at what XLA makes of it."""
        return self._code.jitted.lower(self._dials, *arguments)

    def eval_shape(self, *arguments: Any) -> Any:
        """The shapes of its result, with nothing compiled."""
        known = self._code.known_for(self._dials, *arguments)
        return known.out_info if known else self._code.jitted.eval_shape(self._dials, *arguments)


class _Code:
    def __init__(
        self,
        function: Callable[..., Any],
        blank: Any,
        products: int | None,
        donate: tuple[int, ...],
    ):
        self._function, self._blank = function, blank
        self._products, self._donate = products, donate
        self._recipe = shelf.recipe_of((function, blank, products, donate))
        self._compiled: dict[str, Any] = {}
        self._jitted: dict[bool, Any] = {}

    @property
    def is_kept(self) -> bool:
        return bool(self._recipe and shelf.folder())

    @property
    def jitted(self) -> Any:
        def with_dials(words: dials.Words, *arguments: Any) -> Any:
            return self._function(dials.put_in(self._blank, words), *arguments)

        if (kept := self.is_kept) not in self._jitted:
            # What comes out of JAX's own cache cannot be saved again, so a new name gets past that.
            with_dials.__name__ = self._function.__name__ + (uuid.uuid4().hex if kept else "")
            donated = tuple(place + 1 for place in self._donate)
            self._jitted[kept] = tuned_jit(with_dials, self._products, donate_argnums=donated)
        return self._jitted[kept]

    def known_for(self, *arguments: Any) -> Any:
        if not (self._recipe and self.is_kept):
            return None
        name = shelf.name_of(self._recipe, _signature(arguments))
        self._compiled[name] = self._compiled.get(name) or shelf.load(name)
        return self._compiled[name]

    def compiled_for(self, *arguments: Any) -> Callable[..., Any]:
        if not (self._recipe and self.is_kept):
            return self.jitted
        if not (compiled := self.known_for(*arguments)):
            name = shelf.name_of(self._recipe, _signature(arguments))
            compiled = self._compiled[name] = shelf.add(name, self.jitted.lower(*arguments))
        return compiled


_shared_code = functools.lru_cache(maxsize=32)(_Code)


def _signature(tree: Any) -> str:
    leaves, structure = jax.tree.flatten(tree)
    return f"{structure}{[(jax.typeof(leaf).dtype.name, np.shape(leaf)) for leaf in leaves]}"
