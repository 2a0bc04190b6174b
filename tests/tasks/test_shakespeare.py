import numpy as np
import pytest

from fedwarden.client.training import train
from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Partition
from fedwarden.tasks.listing import list_files
from fedwarden.tasks.models import build_model, confusion, get_weights, logits
from fedwarden.tasks.shakespeare.roles import CHARACTERS, read_roles
from fedwarden.tasks.shakespeare.task import Shakespeare, SmallShakespeare

INDENTED = """  A Title
**** SCENE I. A room. ****
     A clock strikes
ANNE
     [Aside] Who is
     there?
     Enter a Guard
First Guard
     I am.
ANNE
     Then go:
     now!"""
WITH_COLONS = "ANNE:\nWho is\nthere?\n\nFirst Guard:\nI am.\n\nANNE:\nThen go:\nnow!\n"


def text(codes):
    return "".join(CHARACTERS[code] for code in codes)


@pytest.fixture
def plays(tmp_path):
    speeches = (f"ROLE {letter}\n  {letter * (4000 + 800 * rank)}\n" for rank, letter in enumerate("abcde"))
    (tmp_path / "play.txt").write_text("".join(speeches))
    return tmp_path


@pytest.mark.parametrize("play", [INDENTED, WITH_COLONS, "\ufeff" + WITH_COLONS.replace("\n", "\r\n")])
def test_roles_get_their_own_lines(tmp_path, play):
    (tmp_path / "play.txt").write_bytes(play.encode())
    assert [*map(text, read_roles(list_files(tmp_path), tmp_path))] == [
        "Who is there? Then go: now!",
        "I am.",
    ]


def test_long_names_that_are_indented_like_speech_keep_their_own_lines(tmp_path):
    exchange = "ANNE\n     Go.\n     Lord Chief-Justice No, stay.\n     DON\nARMADO\n     Why?\n"
    (tmp_path / "play.txt").write_text(5 * exchange + "ANNE\n     Sir John I say.\n")
    assert [*map(text, read_roles(list_files(tmp_path), tmp_path))] == [
        " ".join(5 * ["No, stay."]),
        5 * "Go. " + "Sir John I say.",
        " ".join(5 * ["Why?"]),
    ]


def test_each_client_is_one_of_the_longest_roles(plays):
    shards = [Shakespeare().shard(plays, Partition(3, 0), client) for client in range(3)]
    assert sorted("".join(set(text(shard.train.x.ravel()))) for shard in shards) == ["c", "d", "e"]


def test_spread_sets_the_sizes(plays):
    sizes = sorted(len(Shakespeare().shard(plays, Partition(3, 0, spread=4), c).train) for c in range(3))
    np.testing.assert_allclose(sizes, [18, 36, 72], atol=1)


def test_too_little_text_is_an_error(plays):
    with pytest.raises(FedwardenError, match="only 5 roles"):
        Shakespeare().shard(plays, Partition(6, 0), 0)
    (plays / "play.txt").write_text("No speaker here.")
    with pytest.raises(FedwardenError, match="no play"):
        Shakespeare().load(plays)


def test_the_full_model_scores_each_position(plays):
    task = Shakespeare()
    assert logits(task, build_model(task), task.load(plays).test.x[:2]).shape == (2, 96, 80)


def test_the_small_model_learns_the_next_character(real_data):
    task = SmallShakespeare()
    split, model = task.shard(real_data / "shakespeare", Partition(1, 0), 0), build_model(task)
    np.testing.assert_array_equal(split.train.x[:, 1:], split.train.y[:, :-1])
    settings = task.training.model_copy(update={"epochs": 5})
    train(task, model, get_weights(model), split.train, settings, np.random.default_rng(0))
    counts = confusion(task, model, split.test)
    assert np.trace(counts) > 1.3 * counts.sum(1).max()
