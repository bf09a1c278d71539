"""Gymnasium's spaces as rows of bytes and action indices, the only forms that the rest sees."""

from dqnx.spaces.actions import Actions
from dqnx.spaces.layout import Layout
from dqnx.spaces.parts import Part, kind_of
from dqnx.spaces.reading import parts_of

__all__ = ["Actions", "Layout", "Part", "kind_of", "parts_of"]
