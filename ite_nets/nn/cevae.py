"""CEVAE (Louizos, Shalit, Mooij, Sontag, Zemel and Welling 2017): the columns are noisy views of a
hidden confounder z."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ite_nets.errors import InputError
from ite_nets.nn.batch import Batch
from ite_nets.nn.decoder import ColumnDecoder
from ite_nets.nn.heads import DragonnetHead, HeadShape, PerArmHead, check_count
from ite_nets.nn.layers import ACTIVATIONS, StackedLinear
from ite_nets.nn.likelihood import Likelihood
from ite_nets.nn.penalty import Forward, Penalty


class CEVAEHead(DragonnetHead):
    """The inherited parts are q(y | x, t) and q(t | x). It adds q(z | x, t, y) and the decoders
    p(x | z), p(t | z) and p(y | t, z). To predict, it averages p(y | t, z) over the three q.

    Departures: the three q share the encoder. Each numeric column has one learned variance, not a
    function of z. The average is exact over t, and uses the same quasi-random draws of y and z for
    every row, so that predictions repeat. It takes several arms and classes. Under `posterior`,
    the outcome's variances are learned, where the paper fixes them at one.

    Args:
        latent: The width of z.
        draws: Of y and z, for each arm, behind a prediction.
        column_spread: Where the numeric columns' standard deviations given z start. Data often
            cannot say how noisy a column is, and a low start then favours taking it at its word.
    """

    def __init__(self, shape: HeadShape, latent: int, draws: int, column_spread: float) -> None:
        super().__init__(shape)
        check_count("latent", latent)
        check_count("draws", draws)
        if not (isinstance(column_spread, float | int) and 0.05 < column_spread <= 10):
            raise InputError(f"column_spread must be above 0.05, up to 10, not {column_spread!r}.")
        self.noise_width, self.draws = latent, draws
        self.evidence = StackedLinear(shape.width + shape.outputs, shape.width, shape.style)
        # As offsets, the arms agree from the start on what each coordinate of z means.
        self.posterior = PerArmHead(replace(shape, hidden=(), outputs=2 * latent, offset_decay=1))
        self.decoder = ColumnDecoder(shape, latent, column_spread)
        self.assignment = replace(shape, hidden=shape.hidden[:1], outputs=shape.arms).mlp(latent)
        self.outcomes = PerArmHead(replace(shape, width=latent))
        # The log of the share of Var(y | x, t) that is left given z.
        self.log_unexplained = nn.Parameter(torch.zeros(1, 1))

    def deviance(self, representation: Tensor, batch: Batch, likelihood: Likelihood) -> Tensor:
        """(members, rows): minus twice the evidence lower bound, from one draw of z."""
        assert batch.noise is not None
        posterior = self.posterior.factual(self._seeing(representation, batch.y), batch)
        z, mean, log_spread = _draw(posterior, batch.noise)
        twice_kl = (mean.square() + (2 * log_spread).exp() - 2 * log_spread - 1).sum(2)
        scores = self.outcomes.factual(z, batch)
        error = likelihood.error(scores, likelihood.expected(scores, batch.arm), batch.y)
        return (
            twice_kl
            + self.decoder(z, batch.x)
            - 2 * batch.own_arm(batch.log_propensity(self.assignment(z)))
            + likelihood.deviance(error, self.log_unexplained)
        )

    def expected(self, representation: Tensor, likelihood: Likelihood, shares: Tensor) -> Tensor:
        probabilities = self.log_propensity(representation, shares).exp()
        guesses = likelihood.expected_by_arm(self(representation))
        total = torch.zeros_like(guesses)
        for noise in self._fixed_noise().to(representation.device):
            for arm in range(self.shape.arms):
                y = likelihood.sample(guesses[:, :, arm], noise[:1])
                posterior = self.posterior(self._seeing(representation, y))[:, :, arm]
                outcomes = likelihood.expected_by_arm(self.outcomes(_draw(posterior, noise[1:])[0]))
                total = total.addcmul(probabilities[:, :, arm, None, None], outcomes)
        return total / self.draws

    def _seeing(self, representation: Tensor, y: Tensor) -> Tensor:
        activation = ACTIVATIONS[self.shape.style.activation]
        return activation(self.evidence(torch.cat([representation, y], dim=2)))

    def _fixed_noise(self) -> Tensor:
        """(draws, 1 + latent): a Latin hypercube of normal quantiles."""
        generator = torch.Generator().manual_seed(0)
        ranks = torch.rand(self.draws, 1 + self.noise_width, generator=generator).argsort(0)
        return torch.special.ndtri((ranks + 0.5) / self.draws)


class EvidenceBound(Penalty):
    """Minus twice CEVAE's lower bound on log p(x, t, y), which is the scale of a squared error."""

    is_prior = False
    needs_head = "cevae"

    def forward(self, forward: Forward) -> Tensor:
        head, batch, likelihood = forward.head, forward.batch, forward.likelihood
        assert isinstance(head, CEVAEHead) and likelihood is not None
        return batch.mean(head.deviance(forward.representation, batch, likelihood))


def _draw(posterior: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A draw of z, its mean and the log of its standard deviation."""
    mean, raw = posterior.chunk(2, dim=2)
    # Below the prior's spread of one, so that the exponential cannot overflow.
    log_spread = nn.functional.logsigmoid(raw)
    return torch.addcmul(mean, log_spread.exp(), noise), mean, log_spread
