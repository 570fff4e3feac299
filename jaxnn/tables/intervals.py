"""Prediction intervals by conformal prediction (Lei et al. 2018), in standardized target units.

Small networks predict the *scale* of each row's residual, below and above the prediction. A
nonconformity *score* is a residual divided by the scale on its side. The quantile of the
out-of-fold scores at a coverage level is the multiplier that turns scales into half-widths.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from jaxnn.formatting import with_compact_repr
from jaxnn.tables.encoding import ArrayT
from jaxnn.tables.ensemble import Ensemble, predict_ensemble

# The coverage levels at which score quantiles are stored.
LEVELS = np.array([0, *np.arange(1, 20) / 20, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999])


@with_compact_repr
@dataclass(frozen=True, kw_only=True)
class Intervals:
    """A half-width is √((multiplier · scale)² + z² · extra variance), with z a normal quantile."""

    scales: np.ndarray  # (2, targets): the base scales, below and above
    nets: tuple[Ensemble, ...]  # predict the logarithm of a row's factor on each base scale
    prediction_transform: np.ndarray  # (4, targets), for `compute_prediction_features`
    scores: np.ndarray  # (2, levels, targets): quantiles for interpolation, and for forecasts
    reference_variance: np.ndarray  # (targets,): the typical ensemble variance, over scale²
    typical_distance: np.ndarray  # the upper quartile of the distances from the domain's centres
    max_log_scale: np.ndarray  # the upper bound on the outputs of `nets`
    extra_variance_weight: np.ndarray  # the weight of the extra variance; 0 is purely conformal
    edge_widening: np.ndarray  # the additional widening at the domain's boundary, in scales

    def compute_scales(self, x: ArrayT, mean: ArrayT) -> ArrayT:
        """Return the scales (2, rows, targets) for the features `x` and the predictions `mean`."""
        xp = x.__array_namespace__()
        log_factors = xp.zeros((len(x), self.scales.size))
        if self.nets:
            features = xp.hstack([x, compute_prediction_features(mean, self.prediction_transform)])
            log_factors, _ = predict_ensemble(self.nets, features)
        log_factors = log_factors.reshape(len(x), *self.scales.shape).clip(-7, self.max_log_scale)
        return (xp.exp(log_factors) * self.scales).swapaxes(0, 1)

    def get_multipliers(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the multipliers (2, targets) of the scales at `level`, and the weighted z²."""
        # Beyond the last stored level, the scores are assumed to have an exponential tail.
        tail_factor = max(1, math.log(1 - level) / math.log(1 - LEVELS[-1]))
        quantiles = np.apply_along_axis(lambda y: np.interp(level, LEVELS, y), 1, self.scores)
        z_squared = NormalDist().inv_cdf(0.5 + level / 2) ** 2
        return tail_factor * quantiles, self.extra_variance_weight * z_squared

    def compute_half_widths(
        self, scales: ArrayT, variance: ArrayT, distance: ArrayT, is_forecast: ArrayT, level: float
    ) -> ArrayT:
        """Convert `scales` to half-widths, given the ensemble `variance` and domain `distance`."""
        xp = scales.__array_namespace__()
        multipliers, z_squared = self.get_multipliers(level)
        half_widths = scales * xp.where(is_forecast[:, None], multipliers[1], multipliers[0])

        # Out-of-fold residuals include the typical ensemble variance, so add only the excess.
        scale = scales.mean(0)
        excess = (variance - self.reference_variance * scale**2).clip(0)
        # Widen where training rows are sparse; outside the domain, by up to one target std.
        distance = distance[:, None]
        sparsity = ((distance - self.typical_distance) / (1 - self.typical_distance)).clip(0, 1)
        widening = (3.5 * sparsity**2).clip(max=0.8) + self.edge_widening * sparsity**6
        extra_variance = xp.minimum(4 * excess, scale**2) + (widening * scale) ** 2
        extra_variance += (distance - 1).clip(0, 1) ** 2
        return (half_widths**2 + z_squared * extra_variance).clip(1e-36) ** 0.5


def compute_prediction_features(mean: ArrayT, transform: np.ndarray) -> ArrayT:
    """Return the asinh of `mean`, and its logarithm above the lower bound in `transform`."""
    xp = mean.__array_namespace__()
    low, high, unit, centre = transform
    mean = mean.clip(low, high)
    return xp.hstack([xp.asinh(mean), xp.log((mean - low) / unit + 1) - centre])
