"""Reading CIFAR-10: the official binary version, packed or not, or arrays in an .npz file."""

import tarfile
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from fedwarden.errors import FedwardenError
from fedwarden.tasks.base import Examples, Split
from fedwarden.tasks.listing import Listing

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
ARCHIVE = "cifar-10-binary.tar.gz"

_BATCHES = (*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin")
_ROW = np.dtype([("label", np.uint8), ("planes", np.uint8, (3, 32, 32))])


@lru_cache(maxsize=1)
def read_images(listing: Listing, data: Path) -> Split:
    """Images as uint8 of shape (n, 32, 32, 3)."""
    files = {Path(path).name: Path(path) for path, _, _ in listing}
    arrays = [path for name, path in files.items() if name.endswith(".npz") and not name.startswith(".")]
    try:
        if all(name in files for name in _BATCHES):
            return _from_batches({name: files[name].read_bytes() for name in _BATCHES})
        if ARCHIVE in files:
            return _from_batches(_unpack(files[ARCHIVE]))
        if len(arrays) == 1:
            with np.load(arrays[0]) as npz:
                return Split(*(_checked(npz[f"x_{part}"], npz[f"y_{part}"]) for part in ("train", "test")))
    except (
        OSError,
        EOFError,
        KeyError,
        ValueError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise FedwardenError(f"cannot read CIFAR-10 in {data}: {error}") from error
    raise FedwardenError(
        f"{data} must hold {ARCHIVE}, its six .bin files, or one .npz file (the pickled Python version is "
        "not read); `fedwarden data get cifar10` downloads it"
    )


def _unpack(path: Path) -> dict[str, bytes]:
    with tarfile.open(path, "r|gz") as archive:
        wanted = ((Path(m.name).name, archive.extractfile(m)) for m in archive if m.isfile())
        return {name: file.read() for name, file in wanted if file and name in _BATCHES}


def _from_batches(batches: dict[str, bytes]) -> Split:
    rows = (np.frombuffer(batches[name], _ROW) for name in _BATCHES)
    *train, test = (_checked(row["planes"].transpose(0, 2, 3, 1), row["label"]) for row in rows)
    return Split(Examples.join(train), test)


def _checked(x: np.ndarray, y: np.ndarray) -> Examples:
    if x.dtype != np.uint8 or x.shape[1:] != (32, 32, 3):
        raise ValueError(f"images must be uint8 of shape (n, 32, 32, 3), not {x.dtype} of shape {x.shape}")
    if y.size != len(x) or not np.isin(y, range(len(CLASSES))).all():
        raise ValueError("there must be one label from 0 to 9 for each image")
    return Examples(np.ascontiguousarray(x), y.ravel().astype(np.int64))
