import jax.numpy as jnp
import numpy as np
import pytest

from faceveil.errors import CalibrationError, FormatError, InputError
from faceveil.fitting.training import Schedule, train

SLOPE = np.array([1.0, -2.0, 0.5], np.float32)
SCHEDULE = Schedule(epochs=6, batches_per_epoch=30, learning_rate=0.1)


def distance(weights):
    return float(np.abs(weights["slope"] - SLOPE).max())


def fit_line(validate=distance, schedule=SCHEDULE, checkpoint=None, settings=None):
    return train(
        {"slope": np.zeros(3, np.float32)},
        loss=lambda weights, batch: jnp.mean((batch @ (weights["slope"] - SLOPE)) ** 2),
        draw_batch=lambda generator: generator.standard_normal((16, 3), np.float32),
        validate=validate,
        schedule=schedule,
        checkpoint=checkpoint,
        settings=settings,
    )


def test_an_interrupted_run_resumes_and_ends_as_an_unbroken_one(tmp_path):
    seen = []

    def interrupt_the_third_epoch(weights):
        seen.append(weights)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return distance(weights)

    with pytest.raises(KeyboardInterrupt):
        fit_line(interrupt_the_third_epoch, checkpoint=tmp_path / "run")
    resumed, unbroken = fit_line(interrupt_the_third_epoch, checkpoint=tmp_path / "run"), fit_line()
    assert len(seen) == 4 + 1 + 4  # the start is scored again, then epochs 3 to 6
    assert resumed.validation == unbroken.validation
    assert np.array_equal(resumed.weights["slope"], unbroken.weights["slope"])
    assert distance(resumed.weights) < 0.02

    with pytest.raises(InputError, match="other data or settings"):
        fit_line(checkpoint=tmp_path / "run", settings="another margin")


def test_training_stops_early_and_keeps_the_best_epoch():
    scores, seen = iter([5.0, 3.0, 4.0, 3.5, 1.0]), []
    result = fit_line(lambda weights: seen.append(weights) or next(scores), Schedule(6, 2, patience=2))
    assert (result.epochs, result.best_epoch) == (3, 1)
    assert np.array_equal(result.weights["slope"], seen[1]["slope"])


def test_a_file_that_is_no_checkpoint_is_refused_and_kept(tmp_path):
    (tmp_path / "notes").write_text("keep me")
    with pytest.raises(FormatError, match="not a checkpoint"):
        fit_line(checkpoint=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "keep me"


def test_divergence_is_an_error():
    scores = iter([1.0, np.nan])
    with pytest.raises(CalibrationError, match="diverged in epoch 1"):
        fit_line(lambda weights: next(scores))


def test_a_schedule_needs_positive_settings():
    with pytest.raises(InputError, match="epochs above zero"):
        Schedule(epochs=0, batches_per_epoch=1)
