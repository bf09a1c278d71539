"""The settings that a model is made from."""

import dataclasses

from dqnx.settings.declaration import Settings


@dataclasses.dataclass(frozen=True)
class Architecture:
    """Each field is the setting of the same name."""

    net_arch: tuple[int, ...]
    conv_arch: tuple[tuple[int, int, int], ...]
    pool_lines: bool
    normalize: bool
    frame_stack: int
    still_weight: float
    memory: bool
    memory_units: int
    memory_width: int
    novelty: bool
    bin_detail: float
    dueling: bool
    noisy: bool
    head: str
    atoms: int
    v_min: float | None
    v_max: float | None
    quantiles: int
    scale_observations: bool
    scale_values: bool
    # These four leave a trained agent as it is.
    loss: str
    value_size: float
    init_range: float
    conv_init: float

    @classmethod
    def of(cls, settings: Settings) -> "Architecture":
        values = settings.as_dict()
        return cls(**{field.name: values[field.name] for field in dataclasses.fields(cls)})


# What an agent's weights and scaling depend on, and so what `init=` brings along.
FIXED_BY_AGENT = sorted(
    {"max_image_size", "atari_size", "bins", "bin_power", "max_joint_actions"}
    | {*Architecture.__annotations__} - {"loss", "value_size", "init_range", "conv_init"}
)
