import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from autoformer_jax.ops.ridge import ridge
from tests.samples import noise


@given(st.integers(0, 2**16), st.sampled_from([6, 24, 30]), st.floats(0, 30))
def test_it_gives_the_coefficients_and_the_freedom_of_a_plain_solve(seed, features, penalty):
    rows = noise(features + 1, 60, seed=seed)
    design, target = np.float64(rows[:-1]), np.float64(rows[-1])
    gram = design @ design.T
    inverse = np.linalg.inv(gram + np.diag(penalty + 5e-5 * gram.diagonal()))
    coefficients, freedom = jax.jit(ridge)(rows @ rows.T, penalty)
    np.testing.assert_allclose(coefficients, inverse @ design @ target, atol=1e-5)
    np.testing.assert_allclose(freedom, (inverse @ gram).diagonal(), atol=1e-5)


def test_its_gradient_is_that_of_a_plain_solve():
    def plain(rows):
        gram = rows[:-1] @ rows[:-1].T
        return jnp.linalg.solve(gram + jnp.diag(2 + 5e-5 * gram.diagonal()), rows[:-1] @ rows[-1])

    rows = noise(7, 20)
    ours = jax.jit(jax.jacrev(lambda rows: ridge(rows @ rows.T, 2.0)[0]))(rows)
    np.testing.assert_allclose(ours, jax.jit(jax.jacrev(plain))(rows), atol=1e-5)
