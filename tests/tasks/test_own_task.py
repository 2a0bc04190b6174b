import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedwarden.client.training import train
from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition, Task
from fedwarden.tasks.catalogue import BUILT_IN, load_task
from fedwarden.tasks.dealing import deal_rows, shares
from fedwarden.tasks.models import build_model, confusion, get_weights

EXAMPLE = Path(__file__).parents[2] / "examples" / "own-task"
LABELS = np.arange(5000) % 10


def test_the_example_trains_on_a_shard(tmp_path, monkeypatch):
    subprocess.run([sys.executable, EXAMPLE / "make_table.py", tmp_path], check=True)
    monkeypatch.syspath_prepend(EXAMPLE)
    task, partition = load_task("readmission:Readmission"), Partition(4, 0)
    shard, model = task.shard(tmp_path, partition, 0), build_model(task)
    assert (len(shard.train), len(shard.test)) == (1000, 250)
    train(task, model, get_weights(model), shard.train, task.training, np.random.default_rng(0))
    assert np.trace(confusion(task, model, task.test_set(tmp_path, partition))) > 850


def test_the_example_reads_a_table_as_a_spreadsheet_saves_it(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    task, table = load_task("readmission:Readmission"), tmp_path / "stays.csv"
    table.write_text("Age;Days in hospital;Earlier_stays;READMITTED\r\n80;7,0;1;Yes\r\n;;;\r\n", "utf-8-sig")
    stays = task.load(tmp_path).train
    assert (stays.x.tolist(), stays.y.tolist()) == ([[1, 0.5, 0]], [1])
    for text, cause in [
        ("age,days\n", "no column days_in_hospital"),
        (table.read_text() + "old;1;1;no", "line 4"),
    ]:
        table.write_text(text)
        with pytest.raises(FedwardenError, match=cause):
            task.load(tmp_path)


class Words(Task):
    classes, load = ("even", "odd"), None

    def __init__(self, **options):
        self.model = lambda: torch.nn.Embedding(10, 2, **options)

    model = None


@pytest.mark.parametrize("options", [{"dtype": torch.bfloat16}, {"sparse": True}], ids=str)
def test_bfloat16_weights_and_sparse_gradients_train(options):
    task, examples = Words(**options), Examples(LABELS, LABELS % 2)
    model, settings = build_model(task), task.training.model_copy(update={"learning_rate": 0.1})
    weights = train(task, model, get_weights(model), examples, settings, np.random.default_rng(0))
    assert weights["weight"].dtype == np.float32
    assert np.trace(confusion(task, model, examples)) == 5000


def test_a_sparse_tensor_is_refused_by_name():
    model = torch.nn.Linear(2, 2)
    model.register_buffer("graph", torch.eye(2).to_sparse())
    with pytest.raises(FedwardenError, match="graph is a sparse tensor"):
        get_weights(model)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_tasks_load(name):
    task = load_task(name)
    assert 0 <= task.target_class < len(task.classes)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("egc", "unknown task 'egc': use ecg"),
        ("no_such_module:Task", "No module named"),
        ("json:Missing", "no attribute"),
        ("my/task.py:Task", "invalid format"),
        ("json:JSONDecoder", "not a subclass"),
        ("fedwarden.tasks.base:Task", "abstract"),
    ],
)
def test_a_wrong_name_says_why(spec, message):
    with pytest.raises(FedwardenError, match=message):
        load_task(spec)


@given(st.integers(2, 25), st.floats(1, 10), st.sampled_from([None, 0.3, 1.0]), st.integers(0, 99))
def test_rows_are_dealt_once_and_in_the_stated_sizes(clients, spread, dirichlet, seed):
    partition = Partition(clients, 0, seed, spread, dirichlet)
    rows = [deal_rows(LABELS, partition, client) for client in range(clients)]
    np.testing.assert_array_equal(np.sort(np.concatenate(rows)), np.arange(5000))
    parts = shares(partition)
    assert parts.max() / parts.min() == pytest.approx(spread)
    np.testing.assert_allclose([*map(len, rows)], parts * 5000, atol=10)


def test_a_lower_concentration_skews_more():
    def commonest_share(dirichlet):
        dealt = (LABELS[deal_rows(LABELS, Partition(20, 0, dirichlet=dirichlet), c)] for c in range(20))
        return np.mean([np.bincount(labels).max() / len(labels) for labels in dealt])

    assert commonest_share(None) < 0.16 < commonest_share(1.0) < 0.4 < commonest_share(0.1)
