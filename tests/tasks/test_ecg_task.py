import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from wfdb_samples import write_record

from fedwarden.client.training import train
from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Partition
from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg import task as task_module
from fedwarden.tasks.ecg.check import check_folder
from fedwarden.tasks.ecg.first_edition import FirstEcg, FirstSmallEcg
from fedwarden.tasks.ecg.subjects import deal_subjects
from fedwarden.tasks.ecg.synthetic import write_synthetic
from fedwarden.tasks.ecg.task import Ecg, SmallEcg
from fedwarden.tasks.models import build_model, confusion, get_weights


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("synthetic")
    write_synthetic(folder, seed=0)
    return folder


def fingerprints(examples):
    return [strip.tobytes() for strip in examples.x]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_split(seed):
    dealt = [deal_subjects(47, Partition(seed=seed), client) for client in range(5)]
    assert [len(portions) for portions in dealt] == [10, 10, 10, 10, 7]
    assert sorted(portion.subject for portions in dealt for portion in portions) == list(range(47))


@given(
    st.integers(1, 60), st.integers(1, 80), st.sampled_from([1, 3, 10]), st.integers(0, 1), st.integers(0, 9)
)
def test_every_strip_goes_to_one_client(subjects, clients, spread, poisoners, seed):
    partition = Partition(clients + poisoners, poisoners, seed, spread)
    strips = [Examples(np.zeros(144), np.arange(144) + 144 * subject) for subject in range(subjects)]
    dealt = [deal_subjects(subjects, partition, client) for client in range(partition.clients)]
    assert all(dealt)
    rows = [portion.of(strips[portion.subject]).y for portions in dealt for portion in portions]
    assert sorted(np.concatenate(rows)) == list(range(144 * subjects))


@pytest.mark.parametrize(
    "partition", [Partition(), Partition(60, 0), Partition(20, 2, spread=10), Partition(paced=True)]
)
@pytest.mark.parametrize("task", [SmallEcg(), FirstSmallEcg()], ids=["patients", "minutes"])
def test_shards_make_up_the_whole(synthetic, task, partition):
    shards = [task.shard(synthetic, partition, client) for client in range(partition.clients)]
    trained = [strip for shard in shards for strip in fingerprints(shard.train)]
    assert sorted(trained) == sorted(fingerprints(task.load(synthetic).train))
    assert set(fingerprints(task.test_set(synthetic, partition))).isdisjoint(trained)
    if partition.spread > 1:
        sizes = [len(shard.train) for shard in shards]
        assert max(sizes) / min(sizes) == pytest.approx(10, rel=0.1)
    if partition.paced:
        paced = [np.mean(shard.train.y == task.classes.index("Paced")) for shard in shards]
        assert paced[0] > 0.5
        assert not any(paced[1:])


def test_shards_read_the_records_once_and_see_changes(tmp_path, monkeypatch):
    for name in "abcde":
        write_record(tmp_path / name)
    task, read, real = Ecg(), [], task_module.labelled_strips
    monkeypatch.setattr(task_module, "labelled_strips", lambda *given: read.append(given) or real(*given))

    def strips():
        shards = [task.shard(tmp_path, Partition(2, 0), client) for client in range(2)]
        return sum(len(shard.train) + len(shard.test) for shard in shards)

    assert (strips(), len(read)) == (30, 5)
    for name in "abcde":
        write_record(tmp_path / name, seconds=30)
    assert strips() == 15


def test_impossible_partitions_are_refused(tmp_path):
    write_record(tmp_path / "r")
    for partition, client, message in [
        (Partition(50, 0), 0, "too few"),
        (Partition(), 5, "no client 5"),
        (Partition(2, 2), 0, "no honest client"),
        (Partition(paced=True), 0, "paced"),
    ]:
        with pytest.raises(FedwardenError, match=message):
            Ecg().shard(tmp_path, partition, client)


def test_the_first_edition_deals_what_release_0_3_dealt(synthetic):
    """A stored demo resumes only on the same shares. The digest was taken with that release."""
    task, digest = load_task("ecg-small", edition=1), hashlib.sha256()
    for client in range(5):
        share = task.shard(synthetic, Partition(), client)
        digest.update(share.train.y.tobytes() + share.test.y.tobytes())
    assert digest.hexdigest()[:12] == "1809608ac61c"
    assert sum(array.size for array in get_weights(load_task("ecg", edition=1).model()).values()) == 48_209


class Mine(Ecg):
    rate = 250


def test_an_own_network_is_not_given_the_rate_of_ours():
    own = type("Own", (Ecg,), {"model": lambda self: None})
    assert (own.training.optimizer, Mine.training.optimizer) == ("adam", "sgd")


def test_an_own_subclass_keeps_its_strips_in_both_editions(synthetic, monkeypatch):
    monkeypatch.setattr(task_module, "Mine", Mine, raising=False)
    for edition in (1, 2):
        task = load_task("fedwarden.tasks.ecg.task:Mine", edition)
        test = task.shard(synthetic, Partition(), 0).test
        assert (task.edition, test.patient is None) == (edition, edition == 1)
        assert task.model()(task.inputs(test.x[:3])).shape == (3, 17)
        assert test.x.shape[1] == 2500


def test_synthetic_records_are_seeded_and_hold_every_class(synthetic, tmp_path):
    found = check_folder(synthetic)
    assert min(found.labels.values()) > 0
    assert found.skipped == []
    for seed in (0, 1):
        write_synthetic(tmp_path, seed, subjects=1)
        same = (tmp_path / "synthetic000.dat").read_bytes() == (synthetic / "synthetic000.dat").read_bytes()
        assert same == (seed == 0)


@pytest.mark.parametrize(
    "task", [Ecg(), FirstEcg(), FirstSmallEcg()], ids=["ecg", "ecg-0.3", "ecg-small-0.3"]
)
def test_the_models_learn(synthetic, task):
    split, model = task.load(synthetic), build_model(task)
    settings = task.training.model_copy(update={"steps": 200})
    train(task, model, get_weights(model), split.train, settings, np.random.default_rng(0))
    counts = confusion(task, model, split.test)
    assert np.trace(counts) / counts.sum() > 0.7 > counts.sum(1).max() / counts.sum()


def test_augmentation_and_trigger_alter_copies(synthetic):
    task = SmallEcg()
    x = task.shard(synthetic, Partition(), 0).train.x[:20]
    before = x.copy()
    augmented, marked = task.augment(x, np.random.default_rng(0)), task.trigger(x)
    np.testing.assert_array_equal(x, before)
    assert (augmented.dtype, augmented.shape) == (marked.dtype, marked.shape) == (x.dtype, x.shape)
    assert (augmented.argmax(1) != x.argmax(1)).mean() > 0.8
    np.testing.assert_allclose(augmented.std(1), x.std(1), rtol=0.3)
    assert (abs(np.fft.rfft(marked - x)).argmax(1) == 200).all()
