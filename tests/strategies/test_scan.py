import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.strategies.scan.one_pass import SKETCH_WIDTH, scan, sketch
from fedwarden.strategies.updates import Updates


def flat(model):
    return np.concatenate([array.ravel() for array in model.values()], dtype=np.float64)


@given(
    clients=st.integers(4, 40),
    outsiders=st.integers(0, 1),
    lengths=st.lists(st.sampled_from([1, 3, 63, 64, 700, SKETCH_WIDTH + 5]), min_size=1, max_size=3),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
    levels=st.sampled_from([2, 1000]),
    seed=st.integers(0, 2**32),
)
def test_the_kernel_agrees_with_the_plain_formula(clients, outsiders, lengths, dtype, levels, seed):
    rng = np.random.default_rng(seed)
    sent = {str(i): rng.normal(size=length).astype(dtype) for i, length in enumerate(lengths)}
    models = [
        {key: (a + rng.integers(-levels, levels, a.shape) / levels).astype(dtype) for key, a in sent.items()}
        for _ in range(clients)
    ]
    reference = rng.permutation(clients) >= outsiders
    updates = np.stack([flat(model) - flat(sent) for model in models])
    others = [reference & (np.arange(clients) != client) for client in range(clients)]
    residuals = updates - np.stack([np.median(updates[rows], axis=0) for rows in others])

    found = scan(models, [sent] * clients, reference, seed)

    np.testing.assert_allclose(found.peaks, np.abs(residuals).max(1), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(found.distances, np.linalg.norm(residuals, axis=1), rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(found.norms, np.linalg.norm(updates, axis=1), rtol=1e-4, atol=1e-6)
    if updates.shape[1] <= SKETCH_WIDTH:
        np.testing.assert_allclose(found.residuals, residuals, atol=1e-5)


def test_of_three_clients_an_attacker_cannot_drag_the_reference():
    sent = {"w": np.zeros(1, np.float32)}
    models = [{"w": np.array([value], np.float32)} for value in (1, 2, 1000)]
    assert scan(models, [sent] * 3, np.ones(3, bool), 0).peaks.tolist() == [1, 0, 998]


def test_small_updates_to_large_float64_weights_keep_their_precision():
    sent = {"w": np.full(10, 1e6)}
    models = [{"w": sent["w"] + step * 1e-4} for step in (1, 2, 3, 4, 9)]
    assert scan(models, [sent] * 5, np.ones(5, bool), 0).peaks[-1] == pytest.approx(6.5e-4, rel=1e-3)


def test_sketches_keep_inner_products_and_depend_on_the_secret():
    rng = np.random.default_rng(0)
    first = {"a": np.ones((300, 500), np.float32), "b": rng.standard_normal(77_777, np.float32)}
    second = {key: array + rng.standard_normal(array.shape, np.float32) for key, array in first.items()}
    assert sketch(first, 1) @ sketch(second, 1) == pytest.approx(flat(first) @ flat(second), rel=0.05)
    assert abs(sketch(first, 1) @ sketch(first, 2)) < 0.3 * flat(first) @ flat(first)


def test_threads_give_the_plain_formulas_result():
    rng = np.random.default_rng(0)
    updates = rng.standard_normal((21, 50 * SKETCH_WIDTH), np.float32)
    sent = {"w": np.zeros(updates.shape[1], np.float32)}
    found = scan([{"w": update} for update in updates], [sent] * 21, np.ones(21, bool), 0)
    residual = updates[0] - np.median(updates[1:], axis=0)
    assert (found.peaks[0], found.distances[0]) == pytest.approx(
        (abs(residual).max(), np.linalg.norm(residual)), rel=1e-4
    )
    np.testing.assert_allclose(found.sketches[0], sketch({"w": updates[0]}, 0), atol=1e-4)


def test_in_a_crowd_a_secret_sample_of_the_trusted_gives_nearly_the_whole_median():
    steps = np.random.default_rng(0).standard_normal((900, 50), np.float32)
    trusted = np.arange(900) >= 400
    steps[~trusted] += 10
    sent, models = {"w": np.zeros(50, np.float32)}, [{"w": step} for step in steps]
    first, second = (
        Updates(1, range(900), np.ones(900), trusted, sent, models, seed).scan for seed in (1, 2)
    )
    exact = np.linalg.norm(steps - np.median(steps[trusted], axis=0), axis=1)
    np.testing.assert_allclose(first.distances, exact, rtol=0.05)
    assert not np.array_equal(first.distances, second.distances)
