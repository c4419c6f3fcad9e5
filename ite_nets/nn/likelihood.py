"""How a head's scores become expected outcomes, and what a miss costs."""

import torch
from torch import Tensor, nn

from ite_nets.nn.layers import per_member

NOISE_MEMORY = 0.98
MIN_NOISE = 1e-3
"""As a share of the outcome's variance. Without a floor, a perfect fit would erase the priors."""


class Likelihood(nn.Module):
    def expected(self, scores: Tensor, arm: Tensor) -> Tensor:
        """(members, rows, outputs) scores under (rows,) arms -> means on the training scale."""
        raise NotImplementedError

    def expected_by_arm(self, scores: Tensor) -> Tensor:
        """The same for (members, rows, arms, outputs) scores."""
        rows, arms = scores.shape[1:3]
        arm = torch.arange(arms, device=scores.device).repeat(rows)
        return self.expected(scores.flatten(1, 2), arm).view_as(scores)

    def error(self, scores: Tensor, expected: Tensor, y: Tensor) -> Tensor:
        """(members, rows) squared errors or log losses."""
        raise NotImplementedError

    def deviance(self, error: Tensor, log_variance_ratio: Tensor) -> Tensor:
        """Errors as twice a negative log likelihood. Where a variance is estimated, it is
        multiplied by a ratio whose (members, 1) log is given."""
        raise NotImplementedError

    def sample(self, expected: Tensor, normal: Tensor) -> Tensor:
        """An outcome for each of (members, ..., outputs) means, from (..., 1) normal values."""
        raise NotImplementedError

    def precision(self) -> Tensor:
        """(members,) factors from the mean error to the loss."""
        raise NotImplementedError

    def calibration(self, y: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Values for a single member's buffers, from its (rows, outputs) outcomes in float64."""
        raise NotImplementedError

    def observe(self, error: Tensor) -> None:
        """Note the (members,) mean error of a training step."""

    def to_training_scale(self, y: Tensor) -> Tensor:
        return y.float()

    def to_outcome_scale(self, expected: Tensor) -> Tensor:
        return expected.double()


class Gaussian(Likelihood):
    """A continuous outcome.

    With `posterior`, the squared error is divided by a running estimate of the member's residual
    variance, so that the priors keep their strength at any signal-to-noise ratio. With `link`,
    scores pass through (exp(kz) - 1) / k, where each arm learns its own k.
    """

    centre: Tensor
    scale: Tensor
    bounds: Tensor
    noise: Tensor

    def __init__(self, arms: int, *, standardize: bool, posterior: bool, link: bool) -> None:
        super().__init__()
        self.standardize, self.posterior = standardize, posterior
        self.curvature = nn.Parameter(torch.zeros(1, arms, 1)) if link else None
        self.register_buffer("centre", torch.zeros(1, 1, 1, dtype=torch.float64))
        self.register_buffer("scale", torch.ones(1, 1, 1, dtype=torch.float64))
        self.register_buffer("bounds", torch.zeros(1, 1, 2, dtype=torch.float64))
        self.register_buffer("noise", torch.ones(1))

    def calibration(self, y: Tensor, weights: Tensor) -> dict[str, Tensor]:
        low, high = y.aminmax()
        # Wide enough for real extrapolation; it only stops the link from running away.
        values = {"bounds": torch.stack([low - 2 * (high - low), high + 2 * (high - low)])}
        if self.standardize:
            values["centre"] = mean = weights @ y / weights.sum()
            if high > low:
                values["scale"] = (weights @ (y - mean).square() / weights.sum()).sqrt()
        return values

    def expected(self, scores: Tensor, arm: Tensor) -> Tensor:
        if self.curvature is None:
            return scores
        k: Tensor = self.curvature
        # Step around 0/0 without losing the gradient that lets k change sign.
        k = (k + (k.abs() < 1e-3) * 2e-3).index_select(1, arm)
        return (k * scores).clamp_max(10).expm1() / k

    def error(self, scores: Tensor, expected: Tensor, y: Tensor) -> Tensor:
        return nn.functional.mse_loss(expected, y, reduction="none").squeeze(2)

    def deviance(self, error: Tensor, log_variance_ratio: Tensor) -> Tensor:
        if not self.posterior:
            return error
        precision = self.precision()[:, None] * (-log_variance_ratio).exp()
        return torch.addcmul(log_variance_ratio, error, precision)

    def sample(self, expected: Tensor, normal: Tensor) -> Tensor:
        return expected + per_member(self.noise.sqrt(), expected) * normal

    def precision(self) -> Tensor:
        return 1 / self.noise

    def observe(self, error: Tensor) -> None:
        if self.posterior:
            self.noise.lerp_(error.clamp(MIN_NOISE, 2), 1 - NOISE_MEMORY)

    def to_training_scale(self, y: Tensor) -> Tensor:
        return ((y - self.centre) / self.scale).float()

    def to_outcome_scale(self, expected: Tensor) -> Tensor:
        return (expected * self.scale + self.centre).clamp(*self.bounds.split(1, dim=2))


class Categorical(Likelihood):
    """A binary outcome (one output) or several classes. Scores shift the base rate's logits."""

    base: Tensor
    factor: Tensor

    def __init__(self, outputs: int, *, posterior: bool) -> None:
        super().__init__()
        self.binary = outputs == 1
        self.register_buffer("base", torch.zeros(1, 1, outputs))
        # Twice the log loss is the deviance, the counterpart of squared error over variance.
        self.register_buffer("factor", torch.tensor([2.0 if posterior else 1.0]))

    def calibration(self, y: Tensor, weights: Tensor) -> dict[str, Tensor]:
        rate = (weights @ y + 0.5) / (weights.sum() + 1)
        return {"base": rate.logit() if self.binary else rate.log()}

    def expected(self, scores: Tensor, arm: Tensor) -> Tensor:
        logits = scores + self.base
        return logits.sigmoid() if self.binary else logits.softmax(2)

    def error(self, scores: Tensor, expected: Tensor, y: Tensor) -> Tensor:
        logits = scores + self.base
        if self.binary:
            loss = nn.functional.binary_cross_entropy_with_logits(logits, y, reduction="none")
            return loss.squeeze(2)
        return -(y * logits.log_softmax(2)).sum(2)

    def deviance(self, error: Tensor, log_variance_ratio: Tensor) -> Tensor:
        return 2 * error

    def sample(self, expected: Tensor, normal: Tensor) -> Tensor:
        uniform, upper = torch.special.ndtr(normal), expected.cumsum(-1)
        return ((upper - expected <= uniform) & (uniform < upper)).float()

    def precision(self) -> Tensor:
        return self.factor
