import jax
import numpy as np

from autoformer_jax.storage.traces import traced


def test_a_program_is_traced_once_and_again_if_its_file_is_damaged(tmp_path):
    calls, x, before = [], np.ones(3, np.float32), jax.config.jax_compilation_cache_dir

    def doubled(description):
        def function(x):
            calls.append(description)
            return 2 * x

        return traced(function, (x,), description)(x).tolist()

    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        assert doubled("a") == doubled("a") == [2, 2, 2]
        (file,) = (tmp_path / "traced").iterdir()
        file.write_bytes(file.read_bytes()[:-9])
        assert doubled("a") == doubled("a") == doubled("b") == [2, 2, 2]
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
    assert calls == ["a", "a", "b"]
