import json

import typer
from typer.testing import CliRunner

from fedwarden.cli import bench_load
from fedwarden.experiments import load, load_apps


def test_a_small_bench_counts_every_reply():
    bench_load.register(bench := typer.Typer())
    result = CliRunner().invoke(bench, "large crowd --model-mb 6 --clients 12 --json", catch_exceptions=False)
    found = json.loads(result.stdout)

    assert found["large"]["intact"] and found["large"]["replies_used"] == 3
    assert found["crowd"]["replies"] == found["crowd"]["replies_asked"] == 240
    assert "240 of 240 replies" in "".join(bench_load._lines(bench_load.Part.crowd, found["crowd"]))


def test_each_model_size_is_timed():
    seconds = load.grpc_seconds(rounds=1)
    assert tuple(seconds) == load_apps.MODEL_BYTES and min(seconds.values()) > 0
