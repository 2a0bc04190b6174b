"""A federation on loopback whose nodes run in other processes, so that the server's figures are its own."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedwarden.client.node import run_node
from fedwarden.credentials import throwaway
from fedwarden.errors import FedwardenError
from fedwarden.experiments.load_apps import client_app
from fedwarden.server.grpc_grid import GrpcGrid

PROCESSES = multiprocessing.get_context("spawn")
_MOST_PROCESSES = 4
_PATIENCE_SECONDS = 30
_JOIN_SECONDS = 300


@contextmanager
def connected(count: int, tally: dict[str, int] | None = None) -> Iterator[tuple[GrpcGrid, Path]]:
    """Give the grid and a scratch folder. Each node has its own key, connection and thread."""
    names = [f"node-{number}" for number in range(count)]
    with TemporaryDirectory(prefix="fedwarden-load-") as scratch:
        folder = Path(scratch)
        with GrpcGrid(throwaway(folder, names), "127.0.0.1:0") as grid:
            shares = [names[start::_MOST_PROCESSES] for start in range(min(count, _MOST_PROCESSES))]
            processes = [
                PROCESSES.Process(target=_serve, args=(folder, share, grid.port, tally or {}))
                for share in shares
            ]
            for process in processes:
                process.start()
            try:
                if (joined := len(grid.wait_for_nodes(count, _JOIN_SECONDS))) < count:
                    raise FedwardenError(f"only {joined} of {count} nodes connected")
                yield grid, folder
            finally:
                for process in processes:
                    process.kill()
                    process.join()


def _serve(folder: Path, names: list[str], port: int, tally: dict[str, int]) -> None:
    def serve(name: str) -> None:
        address, config = f"127.0.0.1:{port}", dict(tally)
        run_node(client_app, folder / name, address, config, patience=_PATIENCE_SECONDS, say=lambda _: None)

    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(serve, names))
