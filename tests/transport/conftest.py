import pytest
from grpc_kit import echo, present, start_node
from waiting import until

from fedwarden.credentials import throwaway
from fedwarden.server.grpc_grid import GrpcGrid


@pytest.fixture
def federation(tmp_path):
    """Hospitals a, b and c have their folders beside it, in `tmp_path`."""
    return throwaway(tmp_path, "abc", ["127.0.0.1"])


@pytest.fixture
def grid(federation):
    with GrpcGrid(federation, "127.0.0.1:0") as grid:
        yield grid
        grid.finish()


@pytest.fixture
def join(grid, tmp_path):
    def join(name, app=echo, folder=None):
        node = start_node(folder or tmp_path / name, grid.port, app, patience=5)
        until(lambda: node.said and name in present(grid))
        return node

    return join
