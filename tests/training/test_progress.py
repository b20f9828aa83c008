import dataclasses

from hypothesis import given, settings
from hypothesis import strategies as st

import autoformer_jax as af
from autoformer_jax.training.progress import Progress


@settings(max_examples=200)
@given(errors=st.lists(st.integers(1, 5), min_size=1, max_size=10), patience=st.integers(1, 4))
def test_stops_after_its_patience_and_chooses_the_first_best(errors, patience):
    config, progress = af.TrainConfig(epochs=len(errors), patience=patience), Progress()
    while not progress.stop_reason(config, steps_per_epoch=1):
        progress = dataclasses.replace(
            progress, step=progress.step + 1, validation_score=errors[progress.step]
        ).after_epoch()

    def best(epochs):
        return errors.index(min(errors[:epochs])) + 1

    stale = [n for n in range(1, len(errors)) if n - best(n) >= patience]
    assert progress.step == min([*stale, len(errors)])
    assert progress.chosen_step == best(progress.step)


def test_a_stop_in_mid_epoch_is_chosen_only_if_it_is_better():
    assert Progress(step=15, validation_score=0.4, best_step=10, best_score=0.5).chosen_step == 15
    assert Progress(step=15, validation_score=0.6, best_step=10, best_score=0.5).chosen_step == 10
