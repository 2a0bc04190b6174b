"""The one-off steps of docker/flower-compose.yml. Keys and registrations last as long as its volumes."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from fedwarden.credentials import create_federation
from fedwarden.credentials.coordinator import AUTHORITY_CERTIFICATE
from fedwarden.errors import FedwardenError
from fedwarden.server.flower_local import CONNECTION, write_connection, write_node_key
from fedwarden.server.flower_run import flower_environment, flwr

COORDINATOR, HOSPITALS = Path("/coordinator"), Path("/hospitals")
_FEDERATION = COORDINATOR / "federation"
_IMAGE_USER = "10001:10001"


def prepare() -> None:
    from fedwarden.cli.demo_settings import read_demo_settings
    from fedwarden.cli.demo_stage import new_run_folder, set_stage

    hospitals = sorted(HOSPITALS.iterdir())
    settings = read_demo_settings(None, {"honest": len(hospitals), "blended": 0}, ())
    if not _FEDERATION.exists():
        create_federation(_FEDERATION, ["superlink", "127.0.0.1"])
        write_connection(COORDINATOR, 8000, _FEDERATION / AUTHORITY_CERTIFICATE)
    with TemporaryDirectory() as scratch:
        stage = set_stage(settings, Path(scratch), Path(scratch) / "unused")
        for own, site in zip(hospitals, stage.sites.values(), strict=True):
            if not (own / "node.key").exists():
                write_node_key(own / "node.key", COORDINATOR / f"{own.name}.pub")
                shutil.copy(_FEDERATION / AUTHORITY_CERTIFICATE, own)
            shutil.copy(site.data, own)
            node = {"data": f"/own/{site.data.name}", "task": site.task, "identity": site.identity}
            (own / "node-config.toml").write_text(tomli_w.dumps(node))
    run = settings.model_dump(include={"task", "rounds", "seed"}) | {
        "hospitals": len(hospitals),
        "synthetic": settings.data is None,
        "out": str(new_run_folder(COORDINATOR / "runs", "flower")),
    }
    (COORDINATOR / "run-config.toml").write_text(tomli_w.dumps(run))
    subprocess.run(["chown", "-R", _IMAGE_USER, COORDINATOR, *hospitals], check=True)


def register() -> None:
    for key in sorted(COORDINATOR.glob("*.pub")):
        flwr(["supernode", "register", key, CONNECTION, "--name", key.stem], flower_environment())
        key.rename(key.with_suffix(".registered"))


if __name__ == "__main__":
    try:
        {"prepare": prepare, "register": register}[sys.argv[1]]()
    except FedwardenError as error:
        sys.exit(f"Error: {error}")
