"""Where the public data sets are, and what they must hash to."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedwarden.tasks.download import RemoteFile, connect, fetch


@dataclass(frozen=True)
class PublicData:
    url: str
    first: RemoteFile
    credit: str
    listed: Callable[[Path], list[RemoteFile]] = lambda first: []
    """The further files that the first one names."""


def _mitbih_records(checksums: Path) -> list[RemoteFile]:
    sizes = {"dat": 1_950_000, "atr": 20_000, "hea": 1_000}
    lines = re.findall(r"^(\w{64}) (\d{3}\.(dat|atr|hea))$", checksums.read_text("ascii"), re.MULTILINE)
    return [RemoteFile(name, sha256, sizes[kind]) for sha256, name, kind in lines]


PUBLIC_DATA = {
    "mitbih": PublicData(
        "https://physionet.org/files/mitdb/1.0.0/",
        RemoteFile(
            "SHA256SUMS.txt", "b61158a96d5f2ca80edfb354a9a66a6324836c390a84e1966dcee2b907d6be43", 60_849
        ),
        "MIT-BIH Arrhythmia Database, from PhysioNet under ODC-By 1.0. "
        "Cite Moody and Mark (2001) and Goldberger et al. (2000).",
        _mitbih_records,
    ),
    "cifar10": PublicData(
        "https://www.cs.toronto.edu/~kriz/",
        RemoteFile(
            "cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
            170_052_171,
        ),
        "CIFAR-10. Cite Krizhevsky (2009).",
    ),
    "shakespeare": PublicData(
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/",
        RemoteFile(
            "input.txt", "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed", 1_115_394
        ),
        "Tiny Shakespeare, from Andrej Karpathy's char-rnn. The plays are in the public domain.",
    ),
}


def download(data: PublicData, folder: Path, progress: Callable[[int, int], None]) -> None:
    """Fetch what `folder` lacks. `progress` is told the bytes done and their total."""
    with connect(data.url) as client:
        first = fetch(client, data.first, folder, lambda have: progress(have, data.first.size))
        files = [data.first, *data.listed(first)]
        done, total = 0, sum(file.size for file in files)

        def advance(have: int) -> None:
            progress(done + have, total)

        advance(data.first.size)
        done = data.first.size
        for file in files[1:]:
            fetch(client, file, folder, advance)
            advance(file.size)
            done += file.size
