"""Platt scaling: one slope and one intercept on the logit, shared by all members, so that no ranking changes."""

import numpy as np
import scipy.optimize
import scipy.special
from jaxtyping import Bool, Float

from wardcast.uncertainty import logit

# The prior's standard deviation on the log slope and the intercept. A handful of deaths then moves little.
PRIOR_SCALE = 0.5


def fit_platt(
    risk: Float[np.ndarray, "members scores"], died: Bool[np.ndarray, " scores"], patients: int
) -> tuple[float, float]:
    """Fits the members' mean probability, which is what is reported. A patient may be there at several hours."""
    logits = logit(risk)

    def loss(guess: np.ndarray) -> float:
        mean = scipy.special.expit(np.exp(guess[0]) * logits + guess[1]).mean(axis=0)
        likelihood = np.log(np.maximum(np.where(died, mean, 1 - mean), 1e-12)).mean() * patients
        return float((guess**2).sum() / (2 * PRIOR_SCALE**2) - likelihood)

    log_slope, intercept = scipy.optimize.minimize(loss, np.zeros(2), method="L-BFGS-B").x
    return round(float(np.exp(log_slope)), 3), round(float(intercept), 3)


def calibrated(weights: dict[str, np.ndarray], slope: float, intercept: float) -> dict[str, np.ndarray]:
    """The scaling goes into the output layer, so that serving needs to know nothing of it."""
    output = {name: each.astype(np.float32) * slope for name, each in weights.items() if name.startswith("output.")}
    output["output.bias"] += intercept
    return weights | {name: each.astype(weights[name].dtype) for name, each in output.items()}
