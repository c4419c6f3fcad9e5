"""Everything that defines one network and its training. The values live in `configs/`."""

from dataclasses import dataclass, field, replace
from typing import Any

from ite_nets.nn.encoder import EMBEDDING_WIDTH, LARGEST_INPUT


@dataclass(frozen=True)
class Backbone:
    """See `configs/recipe/default.yaml` for the meaning of each setting."""

    encoder_widths: list[int]
    head_widths: list[int]
    activation: str
    init_scale: float
    normalize: bool
    bins: int
    link: bool
    offset_decay: float
    standardize: bool
    posterior: bool
    arm_weight_power: float
    encoder_decay: float
    head_decay: float
    gate: float
    penalty_scale: float


@dataclass(frozen=True)
class Blueprint:
    backbone: Backbone
    head: str
    penalties: dict[str, dict[str, Any]]
    """Each penalty's options, by its registered name. `weight` is one of them."""
    numeric: list[bool]
    levels: list[int]
    arms: int
    classes: int
    encoder: str | None = None
    """A name in `ENCODERS`, or None for one plain network."""
    encoder_options: dict[str, Any] = field(default_factory=dict)
    head_options: dict[str, Any] = field(default_factory=dict)
    embedding_width: int = EMBEDDING_WIDTH
    largest_input: float = LARGEST_INPUT

    def structure(self) -> str:
        """Equal for blueprints that can share a stack, where strengths are per-member tensors."""
        backbone = replace(
            self.backbone,
            init_scale=0,
            encoder_decay=0,
            head_decay=0,
            penalty_scale=0,
            gate=self.backbone.gate > 0,
            offset_decay=self.backbone.offset_decay > 0,
        )
        penalties = {name: {**options, "weight": 0} for name, options in self.penalties.items()}
        return repr(replace(self, backbone=backbone, penalties=penalties))
