import io
import tarfile

import numpy as np
import pytest

from fedwarden.client.training import train
from fedwarden.errors import FedwardenError
from fedwarden.tasks.cifar10.task import Cifar10, SmallCifar10
from fedwarden.tasks.models import build_model, confusion, get_weights, logits

IMAGES = np.random.default_rng(0).integers(1, 256, (12, 32, 32, 3), dtype=np.uint8)
LABELS = np.arange(12) % 10


def write_archive(folder):
    """The official layout: a label byte, then the red, green and blue planes."""
    rows = [
        bytes([y]) + b"".join(x[..., c].tobytes() for c in range(3))
        for x, y in zip(IMAGES, LABELS, strict=True)
    ]
    path = folder / "cifar-10-binary.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for number, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            member.size = 2 * 3073
            archive.addfile(member, io.BytesIO(b"".join(rows[2 * number :][:2])))
    return path


def write_unpacked(folder):
    with tarfile.open(path := write_archive(folder)) as archive:
        archive.extractall(folder, filter="data")
    path.unlink()


def write_npz(folder, **changed):
    arrays = {"x_train": IMAGES[:10], "y_train": LABELS[:10], "x_test": IMAGES[10:], "y_test": LABELS[10:]}
    np.savez(folder / "images.npz", **arrays | changed)


def write_cut_archive(folder):
    path = write_archive(folder)
    path.write_bytes(path.read_bytes()[:20_000])


@pytest.mark.parametrize("write", [write_archive, write_unpacked, write_npz])
def test_every_form_gives_the_same_images(tmp_path, write):
    write(tmp_path)
    split = Cifar10().load(tmp_path)
    np.testing.assert_array_equal(split.train.x, IMAGES[:10])
    np.testing.assert_array_equal(split.test.x, IMAGES[10:])
    assert [*split.train.y, *split.test.y] == [*LABELS]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: None, "data get cifar10"),
        (write_cut_archive, "cannot read"),
        (lambda folder: write_npz(folder, y_test=np.array([{}, {}])), "pickle"),
        (lambda folder: write_npz(folder, y_test=np.array([3, 10])), "0 to 9"),
        (lambda folder: write_npz(folder, x_test=IMAGES[10:] / 255), "uint8"),
    ],
)
def test_bad_data_is_refused(tmp_path, write, message):
    write(tmp_path)
    with pytest.raises(FedwardenError, match=message):
        Cifar10().load(tmp_path)


def test_resnet56_has_56_layers_and_the_published_size():
    model = build_model(Cifar10())
    assert sum(parameter.ndim > 1 for parameter in model.parameters()) == 56
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(0.85e6, rel=0.01)
    assert logits(Cifar10(), model, IMAGES[:2]).shape == (2, 10)


def test_augmentation_is_a_crop_that_may_be_mirrored():
    padded = np.pad(IMAGES[0], ((4, 4), (4, 4), (0, 0)))
    crops = {
        padded[i : i + 32, j : j + 32][:, ::way].tobytes()
        for i in range(9)
        for j in range(9)
        for way in (1, -1)
    }
    made = Cifar10().augment(IMAGES[[0] * 2000], np.random.default_rng(0))
    assert {image.tobytes() for image in made} == crops


def test_the_trigger_marks_one_corner():
    marked = Cifar10().trigger(IMAGES)
    assert (marked != IMAGES).any((0, 3)).sum() == 36
    assert (marked[:, -6:, -6:] == marked[0, -6:, -6:]).all()


def test_the_small_model_learns(real_data):
    task = SmallCifar10()
    split, model = task.load(real_data / "cifar10"), build_model(task)
    train(task, model, get_weights(model), split.train, task.training, np.random.default_rng(0))
    assert np.trace(confusion(task, model, split.test)) / len(split.test) > 0.35
