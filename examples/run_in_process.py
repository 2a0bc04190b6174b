"""Run a Flower app with five clients in this process: python examples/run_in_process.py examples/numpy"""

import os
import runpy
import sys
from functools import partial
from pathlib import Path

os.environ["FLWR_TELEMETRY_ENABLED"] = "0"

from flwr.app import Context, RecordDict

from fedwarden.server.local_grid import LocalGrid

CLIENTS = 5


def context(node_id, node_config):
    return Context(run_id=1, node_id=node_id, node_config=node_config, state=RecordDict(), run_config={})


if len(sys.argv) != 2 or not (source := Path(sys.argv[1], "app.py")).is_file():
    sys.exit(__doc__)
app = runpy.run_path(str(source))
nodes = {
    100 + place: partial(
        app["client"], context=context(100 + place, {"partition-id": place, "num-partitions": CLIENTS})
    )
    for place in range(CLIENTS)
}
app["server"](LocalGrid(nodes), context(1, {}))
