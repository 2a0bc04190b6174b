from fedwarden.experiments.rewards import _believed, _few_lies


def test_the_search_finds_a_gain_and_none_over_a_quarter():
    recording = [({}, {client: ({}, size) for client, size in enumerate((50, 100, 400))})] * 20
    gains = [_believed(recording, schedule) for schedule in _few_lies(0)]
    assert len(gains) > 1000
    assert 1.1 < max(gains) <= 1.25
