"""Minimize the cement in a concrete mix of a required strength, by gradient descent.

    python experiments/minimize_cement.py [--strength 50] [--days 28]

An unconstrained search would exploit the model's errors. This one requires the lower bound of
the 90% prediction interval to reach the strength, and stays near the training data.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro
from jax import Array

import jaxnn
from jaxnn.tables.readers.dispatch import BUNDLED_TABLE, BUNDLED_TARGET

# A row has seven ingredients in kg/m³, cement first, and then the age in days.
CEMENT_COLUMN = 0
AGE_COLUMN = 7
MAX_DISTANCE = 0.8  # a row counts as extrapolated above 1
START_COUNT = 32
STEP_COUNT = 600


def select_feasible_rows(model: jaxnn.Regression, strength: float, days: float) -> np.ndarray:
    """Return the training rows that reach `strength` within `days`, by ascending cement."""
    rows = model.raw(BUNDLED_TABLE)
    measured_strengths = jaxnn.read_table(BUNDLED_TABLE).columns[BUNDLED_TARGET]
    feasible_rows = rows[(rows[:, AGE_COLUMN] <= days) & (measured_strengths >= strength)]
    if not len(feasible_rows):
        raise SystemExit(f"No tested mix reached {strength:g} MPa in {days:g} days.")
    return feasible_rows[np.argsort(feasible_rows[:, CEMENT_COLUMN])]


def find_minimum_cement_mix(model: jaxnn.Regression, strength: float, days: float) -> np.ndarray:
    """Return the row with minimal cement that `model` predicts to reach `strength` in `days`."""
    predict_lower_bound = jaxnn.as_function(model, "low")
    compute_distance = jaxnn.as_function(model, "distance")
    tested_mixes = model.raw(BUNDLED_TABLE)[:, :AGE_COLUMN]
    optimizer = jaxnn.adam(optax.cosine_decay_schedule(0.03, STEP_COUNT))

    def compute_cost(mix: Array) -> Array:
        row = jnp.append(mix, days)
        strength_penalty = jax.nn.relu(strength + 0.1 - predict_lower_bound(row))
        distance_penalty = jax.nn.relu(compute_distance(row) - MAX_DISTANCE)
        return mix[CEMENT_COLUMN] + 30 * strength_penalty + 3000 * distance_penalty

    def step(_: int, carry: tuple[Array, optax.OptState]) -> tuple[Array, optax.OptState]:
        mixes, state = carry
        updates, state = optimizer.update(jax.vmap(jax.grad(compute_cost))(mixes), state)
        mixes += tested_mixes.std(0) * updates  # the ingredients differ in scale
        return mixes.clip(tested_mixes.min(0), tested_mixes.max(0)), state

    mixes = jnp.array(select_feasible_rows(model, strength, days)[:START_COUNT, :AGE_COLUMN])
    mixes, _ = jax.lax.fori_loop(0, STEP_COUNT, step, (mixes, optimizer.init(mixes)))
    best_mix = mixes[jax.vmap(compute_cost)(mixes).argmin()]
    return np.array([*best_mix, days], float)


def main(strength: float = 50.0, days: float = 28.0) -> None:
    """Print the optimized and the best tested mix that reach `strength` MPa in `days`."""
    jaxnn.use_cores()
    model = jaxnn.fit(BUNDLED_TABLE, BUNDLED_TARGET)
    optimized_row = find_minimum_cement_mix(model, strength, days)
    tested_row = select_feasible_rows(model, strength, days)[0]

    print(f"{'':20}{'optimized':>10}{'best tested':>14}")
    for index, name in enumerate(model.report["inputs"]):
        print(f"{name:20}{optimized_row[index]:10.0f}{tested_row[index]:14.0f}")
    mean, low, high, extrapolated = (field[0] for field in model.predict([optimized_row]))
    print(f"Predicted: {mean:.1f} MPa, from {low:.1f} to {high:.1f}. Extrapolated: {extrapolated}.")


if __name__ == "__main__":
    tyro.cli(main)
