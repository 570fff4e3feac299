import chex
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxnn
from jaxnn.training.levenberg_marquardt import _Solver, compute_jacobian

LINEAR_NET = jaxnn.Network((6,), [jaxnn.Dense(2)])
RNG = np.random.default_rng(0)
X = RNG.normal(size=(601, 6))
Y = X @ RNG.normal(size=(6, 2)) + 1 + 2 * RNG.normal(size=(601, 2))
DESIGN_MATRIX = np.column_stack([X, np.ones(601)])


def fit_linear_net(**options):
    """Return the coefficients, with the biases as the last row, and the final penalty."""
    params, _ = jaxnn.init_runs(LINEAR_NET, np.arange(1))
    rows = np.arange(601)[None]
    solution = jaxnn.levenberg_marquardt(LINEAR_NET, params, X, Y, rows=rows, **options)
    ((w, b),), _, penalty = jaxnn.pick(solution, 0)
    return np.column_stack([w, b]).T, penalty


def solve_ridge(penalty):
    gram = DESIGN_MATRIX.T @ DESIGN_MATRIX
    return np.linalg.solve(gram + penalty * np.eye(7), DESIGN_MATRIX.T @ Y)


def compute_objective(coefficients, penalty):
    return ((DESIGN_MATRIX @ coefficients - Y) ** 2).sum() + penalty * (coefficients**2).sum()


@pytest.mark.parametrize("penalty", [0.0, 50.0])
def test_linear_network_matches_ridge_solution(penalty):
    coefficients, _ = fit_linear_net(iterations=20, penalty=penalty)
    np.testing.assert_allclose(coefficients, solve_ridge(penalty), atol=1e-8)


@pytest.mark.parametrize("penalty", [0.0, 1.0, 50.0])
def test_step_from_optimum_does_not_raise_objective(penalty):
    optimum = solve_ridge(penalty)
    params = jaxnn.stack([(jaxnn.Weights(optimum[:6].T, optimum[6]),)])
    ((w, b),), losses, _ = jaxnn.levenberg_marquardt(
        LINEAR_NET, params, X, Y, rows=[range(601)], iterations=1, penalty=penalty
    )
    objective = compute_objective(np.column_stack([w[0], b[0]]).T, penalty)
    assert objective <= compute_objective(optimum, penalty) * (1 + 1e-12)
    assert losses.shape == (1, 1)


@pytest.mark.parametrize(
    ("y", "rows", "message"),
    [
        (Y[:50], [range(50)], "one row per example"),
        (Y[:, :1], [range(50)], "row of `y` must have shape"),
        (Y, [range(700)], "below 601"),
        (Y, [range(50)] * 2, "shapes"),
    ],
)
def test_mismatched_shapes_raise(y, rows, message):
    params, _ = jaxnn.init_runs(LINEAR_NET, [0])
    with pytest.raises(jaxnn.InputError, match=message):
        jaxnn.levenberg_marquardt(LINEAR_NET, params, X, y, rows=rows, iterations=1)


def test_default_penalty_maximises_evidence():
    def compute_log_evidence(penalty):
        """The noise variance is at its maximum-likelihood value."""
        curvature = DESIGN_MATRIX.T @ DESIGN_MATRIX / penalty + np.eye(7)
        objective = compute_objective(solve_ridge(penalty), penalty)
        return -Y.size / 2 * np.log(objective) - np.linalg.slogdet(curvature)[1]

    coefficients, penalty = fit_linear_net(iterations=80)
    expected = max(np.geomspace(0.1, 100, 2000), key=compute_log_evidence)
    assert penalty == pytest.approx(expected, rel=0.01)
    np.testing.assert_allclose(coefficients, solve_ridge(penalty), atol=1e-6)


def test_jacobian_matches_autodiff(float64):
    net = jaxnn.mlp(6, [4, 3])
    params = jaxnn.init(net, jax.random.key(0))
    theta, unravel = ravel_pytree(params)
    expected = jax.jacrev(lambda theta: jaxnn.outputs(net, unravel(theta), X[:5]))(theta)
    actual = compute_jacobian(net, params, X[:5])
    chex.assert_trees_all_close(actual, expected, atol=1e-12, strict=True)


def test_solver_memory_is_far_below_full_jacobian(float64):
    net = jaxnn.mlp(6, [30, 2])
    rows = np.zeros((400, 256), int)
    run = (jaxnn.init(net, jax.random.key(0)), rows)
    compiled = jax.jit(_Solver(net, 3, None)).lower(run, (X, Y, np.ones_like(Y))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < rows.size * net.parameter_count * 8 / 20
