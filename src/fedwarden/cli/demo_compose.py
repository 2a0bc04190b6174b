"""The steps of docker-compose.yml, run as `python -m fedwarden.cli.demo_compose STEP`.

Replicas of a service share their volumes, so no key is ever put on one. Each hospital takes a free seat,
makes its key in its own container, and enrols through the mailbox as a real one would by mail.
"""

import json
import os
import shlex
import shutil
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fedwarden import credentials
from fedwarden.credentials.coordinator import write_enrolment
from fedwarden.deployment_settings import ClientSettings, ServerSettings
from fedwarden.errors import FedwardenError
from fedwarden.files import replacing
from fedwarden.settings import DemoSettings, SiteSettings

SEATS, MAILBOX, COORDINATOR, RUNS = Path("/seats"), Path("/mailbox"), Path("/coordinator"), Path("/runs")
_PLAN, _ENDED = COORDINATOR / "plan.json", MAILBOX / "ended"
_IMAGE_USER = 10001
_SERVER_PORT = 9443
_PATIENCE_SECONDS = 600


def prepare() -> None:
    from fedwarden.cli.demo_settings import read_demo_settings
    from fedwarden.cli.demo_stage import new_run_folder, server_settings, set_stage
    from fedwarden.server.defence import build_strategy

    settings = read_demo_settings(None, {}, shlex.split(os.environ["FEDWARDEN_COMPOSE_SET"]))
    build_strategy(settings)
    services = services_for(settings)
    _empty(SEATS, MAILBOX, COORDINATOR)
    stage = set_stage(settings, SEATS, COORDINATOR / "test.share")
    for (name, site), service in zip(stage.sites.items(), services, strict=True):
        (SEATS / f"{name}.{service}.json").write_text(site.model_dump_json())

    # Docker makes a missing runs folder as root. The checkout's owner is then the one who wants the results.
    owner = RUNS.stat() if RUNS.stat().st_uid else Path("/checkout-owner").stat()
    if not any(RUNS.iterdir()):
        os.chown(RUNS, owner.st_uid, owner.st_gid)
    out = new_run_folder(RUNS, "compose")
    os.chown(out, owner.st_uid, _IMAGE_USER)
    out.chmod(0o770)

    federation = COORDINATOR / "federation"
    credentials.create_federation(federation, ["server"])
    server = server_settings(
        settings, stage, federation=federation, listen=f"0.0.0.0:{_SERVER_PORT}", out=out
    )
    plan = server.model_dump(mode="json", exclude_unset=True)
    _PLAN.write_text(json.dumps({"settings": plan, "names": list(stage.sites), "owner_group": owner.st_gid}))
    for volume in (SEATS, MAILBOX, COORDINATOR):
        _hand_over(volume, _IMAGE_USER, _IMAGE_USER)


def server() -> None:
    _ENDED.unlink(missing_ok=True)
    status = "1"
    try:
        from fedwarden.server.serve import coordinate, listening

        plan = json.loads(_PLAN.read_text())
        settings = ServerSettings.model_validate(plan["settings"])
        with listening(settings, report_host="live-report") as grid:
            for name in plan["names"]:
                if name not in credentials.read_roster(settings.federation).members:
                    credentials.enrol(settings.federation, _await(MAILBOX / f"{name}.request"))
                write_enrolment(settings.federation, name, MAILBOX / f"{name}.enrolment")
            coordinate(grid, settings, secret=settings.seed)
        status = "0"
    finally:
        _post(_ENDED, status.encode())


def hospital(service: str) -> None:
    from fedwarden.client.join import join, show_log

    os.environ["no_proxy"] = "*"
    connected = Path.home() / "connected"
    connected.unlink(missing_ok=True)
    name, site = _read_seat(_take_seat(service))
    own = Path.home() / "hospital"
    # The share is still on the volume unless this container was restarted in the middle of its run.
    if site.data.exists():
        shutil.rmtree(own, ignore_errors=True)
        own.mkdir(mode=0o700)
        shutil.move(site.data, own)
    site = site.model_copy(update={"data": own / site.data.name})
    threading.Thread(target=_leave_after_server, daemon=True).start()
    _post(MAILBOX / f"{name}.request", credentials.request_enrolment(own, name).read_bytes())
    credentials.accept_enrolment(own, _await(MAILBOX / f"{name}.enrolment"))
    show_log()
    join(
        ClientSettings(
            **dict(site), credentials=own, server=f"server:{_SERVER_PORT}", patience=_PATIENCE_SECONDS
        ),
        on_connection=lambda joined: connected.touch() if joined else connected.unlink(),
    )


def finish() -> None:
    from fedwarden.cli.demo_stage import unmask

    plan = json.loads(_PLAN.read_text())
    out = Path(plan["settings"]["out"])
    unmask(out, {name: site.behaviour for name, site in map(_read_seat, SEATS.glob("*.json"))})
    _hand_over(out, out.stat().st_uid, plan["owner_group"])
    _empty(COORDINATOR)
    print(f"The results are in {out.name}, in the runs folder on the host.")


def services_for(settings: DemoSettings) -> list[str]:
    """The service that runs each client. Compose starts the replicas, so its counts must be the settings'."""
    variables = {
        "honest": "HONEST",
        "blended": "BLENDED",
        "overstating": "OVERSTATING",
        "others": "COMPOSE_OTHERS",
    }
    others = list(settings.others)
    services: list[str] = []
    for behaviour in settings.behaviours():
        services.append("others" if behaviour in others else behaviour.kind)
        with suppress(ValueError):
            others.remove(behaviour)
    for service, variable in variables.items():
        if (wanted := services.count(service)) != int(os.environ[f"FEDWARDEN_{variable}"]):
            raise FedwardenError(
                f"Compose needs to be told the count of {service}: set FEDWARDEN_{variable}={wanted}"
            )
    return services


def _take_seat(service: str) -> Path:
    """A link is made in one step, so two replicas never get one seat; a restarted one finds its own."""
    for seat in sorted(SEATS.glob(f"*.{service}.json")):
        claim = seat.with_suffix(".taken")
        with suppress(FileExistsError):
            claim.symlink_to(socket.gethostname())
        if claim.readlink().name == socket.gethostname():
            return seat
    raise FedwardenError(
        f"no seat is left for {service}: set the counts as docs/compose.md says, not by --scale"
    )


def _read_seat(seat: Path) -> tuple[str, SiteSettings]:
    return seat.name.rsplit(".", 2)[0], SiteSettings.model_validate_json(seat.read_text())


def _leave_after_server() -> None:
    """A hospital that the server could not dismiss, because either failed, must not keep the stack up."""
    while not _ENDED.exists():
        time.sleep(1)
    os._exit(int(_ENDED.read_text()))


def _post(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def _await(path: Path) -> Path:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise FedwardenError(f"{path.name} did not arrive within {_PATIENCE_SECONDS} s")
        time.sleep(0.1)
    return path


def _empty(*volumes: Path) -> None:
    for entry in [entry for volume in volumes for entry in volume.iterdir()]:
        shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()


def _hand_over(folder: Path, user: int, group: int) -> None:
    for path in (folder, *folder.rglob("*")):
        os.chown(path, user, group, follow_symlinks=False)


if __name__ == "__main__":
    steps: list[Callable[..., None]] = [prepare, server, hospital, finish]
    try:
        {step.__name__: step for step in steps}[sys.argv[1]](*sys.argv[2:])
    except FedwardenError as error:
        sys.exit(f"Error: {error}")
