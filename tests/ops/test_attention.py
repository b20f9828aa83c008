import jax
import numpy as np
import pytest

from autoformer_jax.ops.attention import attention, sparse_attention
from tests.samples import noise

Q, K, V = (noise(2, 3, 9, 4, seed=seed) for seed in range(3))
SAMPLES = np.random.default_rng(0).integers(0, 9, (9, 4))
jitted = jax.jit(sparse_attention, static_argnames=("keep", "causal"))


@pytest.mark.parametrize("causal", [False, True])
def test_with_every_query_kept_it_is_full_attention(causal):
    full = jax.jit(attention)(Q, K, V, last_seen=np.arange(9)[None, None] if causal else None)
    sparse = jitted(Q, K, V, samples=SAMPLES, keep=9, causal=causal)
    np.testing.assert_allclose(sparse, full, atol=1e-6)


@pytest.mark.parametrize("causal", [False, True])
def test_with_some_kept_it_equals_a_direct_computation(causal):
    found = jitted(Q, K, V, samples=SAMPLES, keep=3, causal=causal)
    found = np.asarray(found)
    for index in np.ndindex(2, 3):
        q, k, v = Q[index], K[index], V[index]
        ratings = [max(k[SAMPLES[t]] @ q[t]) - np.mean(k[SAMPLES[t]] @ q[t]) for t in range(9)]
        for t in range(9):
            seen = t + 1 if causal else 9
            if t in np.argsort(ratings)[-3:]:
                weights = np.exp(k[:seen] @ q[t] / 2)
                expected = weights @ v[:seen] / weights.sum()
            else:
                expected = v[:seen].sum(axis=0) if causal else v.mean(axis=0)
            np.testing.assert_allclose(found[index][t], expected, atol=1e-5)
