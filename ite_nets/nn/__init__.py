"""Stacked layers, encoders, heads and penalties. Every tensor leads with a `members` axis."""

from ite_nets.nn.batch import Batch
from ite_nets.nn.heads import HEADS, Head, HeadShape
from ite_nets.nn.layers import MLP, StackedLinear
from ite_nets.nn.penalty import PENALTIES, Forward, Penalty

__all__ = [
    "HEADS",
    "MLP",
    "PENALTIES",
    "Batch",
    "Forward",
    "Head",
    "HeadShape",
    "Penalty",
    "StackedLinear",
    "register_head",
    "register_penalty",
]

register_head = HEADS.register
register_penalty = PENALTIES.register
