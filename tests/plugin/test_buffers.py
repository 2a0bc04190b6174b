import numpy as np
import pytest

from fedwarden.strategies.admission import Admitted, Refused, admit
from fedwarden.strategies.buffers import find_buffers, hold_to_peers

WIDTH = 12


def listed(kinds, trained):
    """Unnamed arrays: Kernel, bias, gamma, mean, Mean after a ReLU, variance and counter."""
    rng = np.random.default_rng(0)
    start = {"b": 0, "g": 1, "m": 0, "M": float(trained), "v": 1}
    made = {"K": lambda: rng.normal(size=(WIDTH, WIDTH)), "c": lambda: np.array(7)}
    return {
        str(place): made[kind]() if kind in made else start[kind] + trained * rng.normal(0, 0.1, WIDTH)
        for place, kind in enumerate(kinds)
    }


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    "kinds",
    [
        "KbgbmvKb",
        "KgbMvKb",
        "KbgbMvKbgbMv",
        "KKgbmvgbmvKb",
        "KbmvKb",
        "gbmvKb",
        "KbgbmvcKb",
        "KmvcK",
        "KbgbKb",
        "KbgbgbKb",
        "KbgbgbgbKb",
        "KggKb",
        "KKbbK",
    ],
)
def test_unnamed_statistics_are_found_and_layer_norms_are_not(kinds, trained):
    expected = [str(place) for place, kind in enumerate(kinds) if kind in "mMvc"]
    assert find_buffers(listed(kinds, trained)) == expected


@pytest.mark.parametrize("names", ["moving_mean moving_variance", "mean variance", "_mean _variance"])
def test_named_statistics_are_found(names):
    keys = [f"bn/{name}" for name in ("kernel", "gamma", "beta", *names.split())]
    assert find_buffers(dict(zip(keys, listed("Kgbmv", True).values(), strict=True))) == keys[3:]


def held(sent, change):
    rng = np.random.default_rng(1)
    models = [{k: v * rng.normal(1, 0.02, v.shape) for k, v in sent.items()} for _ in range(6)]
    models[0] |= change(models[0])
    replies = [Admitted(dict(model), 1) for model in models]
    hold_to_peers(replies, sent, find_buffers(sent))
    assert not any(reply.remarks for reply in replies[1:])
    return replies[0]


@pytest.mark.parametrize(("gain", "offset"), [(1.2, 0), (0.3, 0), (4, 0), (1, 3)])
def test_another_gain_or_offset_is_not_clipped(gain, offset):
    def shifted(own):
        return {"3": gain * own["3"] + offset, "4": gain**2 * own["4"], "9": 1.5 * own["9"]}

    assert not held(listed("KgbMvKgbmv", True), shifted).remarks


@pytest.mark.parametrize(("key", "factor"), [("4", 1e4), ("4", -1), ("3", 1e3), ("9", 100)])
def test_false_statistics_are_pulled_in(key, factor):
    sent = listed("KgbMvKgbmv", True)
    reply = held(sent, lambda own: {key: factor * own[key]})
    assert f"'{key}' clipped" in reply.remarks[0]
    np.testing.assert_allclose(reply.arrays[key], sent[key], rtol=0.15)


def test_a_range_that_starts_infinite_is_learned_and_a_mask_stays():
    sent = {"w": np.ones(3), "max_val": np.array(-np.inf), "mask": np.array([0, -np.inf])}
    models = [sent | {"max_val": np.array(2.0 + site)} for site in range(4)]
    replies = [admit(model, 1, sent) for model in [*models, sent | {"mask": np.array([0.0, 5.0])}]]
    hold_to_peers(replies, sent, find_buffers(sent))
    assert [float(reply.arrays["max_val"]) for reply in replies] == [2, 3, 4, 5, 3]
    assert all(reply.arrays["mask"].tolist() == [0, -np.inf] for reply in replies)
    with pytest.raises(Refused, match="infinity"):
        admit(sent | {"mask": np.full(2, -np.inf)}, 1, sent)


def test_a_group_with_its_own_statistics_is_compared_by_their_change():
    sent = listed("Kgbmv", True)
    origins = [sent] * 4 + [sent | {"4": 900 * sent["4"]}]
    replies = [Admitted(dict(origin), 1) for origin in origins]
    hold_to_peers(replies, sent, find_buffers(sent), origins)
    assert not replies[-1].remarks


@pytest.mark.parametrize(("size", "read"), [(0.25, 0.25), (3.0, 3), (np.float32(1.5), 1.5), (np.int8(2), 2)])
def test_any_positive_real_size_is_admitted(size, read):
    admitted = admit({}, size, {}).size
    assert admitted == read and type(admitted) is type(read)
