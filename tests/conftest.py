import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
    OMP_NUM_THREADS="1",  # Sums round differently with other thread counts, and tests compare exactly.
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)

# Started in the background, this process ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

# Tests that start a process, or train on real data, stay out of the quick part.
QUICK = (
    *("baselines/", "client/", "core/test_state_file", "ledger/test_ledger", "settings/"),
    *("plugin/test_bad_replies", "plugin/test_pipelines", "plugin/test_evaluation", "plugin/test_npy"),
    *("strategies/test_referee", "strategies/test_detectors", "strategies/test_weighing"),
    *(
        "strategies/test_scan",
        "strategies/test_sizes",
        "strategies/test_migrations",
        "size_audit/test_comparison",
    ),
    *("tasks/test_ecg_labels", "tasks/test_figures", "tasks/test_patients", "transport/test_wire"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(QUICK) and "real_data" not in item.fixturenames:
            item.add_marker("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds mitdb/, other-wfdb/, cifar10/ and shakespeare/."""
    place = os.environ.get("FEDWARDEN_TEST_DATA")
    if not place:
        pytest.skip("FEDWARDEN_TEST_DATA does not name the folder of real data")
    return Path(place).resolve()
