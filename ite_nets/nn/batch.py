"""What the members of a stack see in one step."""

from dataclasses import dataclass

from torch import Tensor


@dataclass
class Batch:
    """Each member's rows, sorted by arm, with the same count from each arm in every step."""

    x: Tensor
    """(members, rows, features)"""
    y: Tensor
    """(members, rows, outputs), on each member's own scale."""
    weights: Tensor
    """(members, rows), summing to one. They carry the user's weights and undo the fixed counts,
    so a weighted sum estimates a population mean."""
    factual_weights: Tensor
    """(members, rows): `weights`, times CFR's arm weights where the recipe has them."""
    balanced_propensity: Tensor
    """(members, rows, arms - 1): each arm against the control, as if the two were equally common.
    It defines similarity for SITE and ACE, and is not calibrated."""
    arm: Tensor
    """(rows,)"""
    counts: tuple[int, ...]
    shares: Tensor
    """(members, arms): each arm's share of the member's training rows."""

    def by_arm(self, values: Tensor) -> tuple[Tensor, ...]:
        """Split (members, rows, ...) values into one block for each arm, the control first."""
        return values.split(list(self.counts), dim=1)

    def arm_distributions(self) -> list[Tensor]:
        """Row weights that sum to one within each arm."""
        # The floor keeps an arm defined when a small held-out fold has none of its rows.
        blocks = self.by_arm(self.weights + 1e-12)
        return [block / block.sum(1, keepdim=True) for block in blocks]
