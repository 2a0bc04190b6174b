"""`fedwarden federation`: the coordinator's commands."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer(help="Create a federation and decide who belongs to it.", no_args_is_help=True)

Folder = Annotated[Path, typer.Argument(help="The federation's folder.")]
Name = Annotated[str, typer.Argument(help="The hospital's enrolled name.")]
Days = Annotated[int, typer.Option(min=1, max=3650, help="How long the certificate lasts.")]
Out = Annotated[
    Path | None,
    typer.Option(help="Where to write the file for the hospital.", show_default="NAME.enrolment in FOLDER"),
]
Fingerprint = Annotated[
    str | None, typer.Option(help="Refuse any key but this one, as the hospital read it out to you.")
]
_HOST_HELP = "A host name or IP address that hospitals dial. Repeat it for several."


def register(app: typer.Typer) -> None:
    app.add_typer(commands, name="federation")


@commands.command()
def create(folder: Folder, host: Annotated[list[str], typer.Option(help=_HOST_HELP)]) -> None:
    """Make a certificate authority, the server's certificate and an empty roster."""
    from fedwarden.credentials import create_federation

    create_federation(folder, host)
    typer.echo(f"Created a federation in {folder}. Keep the folder private, and back it up.")
    _show_federation(folder)


@commands.command()
def enrol(
    folder: Folder,
    request: Annotated[Path, typer.Argument(help="The file from `fedwarden enrol request`.")],
    out: Out = None,
    days: Days = 365,
    fingerprint: Fingerprint = None,
) -> None:
    """Sign a hospital's request. A running server lets it in at once."""
    from fedwarden import credentials

    _check_free(out)
    name = credentials.enrol(folder, request, days=days, fingerprint=fingerprint)
    _hand_over(folder, name, out, "Enrolled")


@commands.command("list")
def list_hospitals(
    folder: Folder, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False
) -> None:
    """Show each hospital's status, expiry date and key."""
    import json

    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from fedwarden.credentials import node_id_of, read_roster

    rows = [
        {"name": name, "status": member.status, "expires": f"{member.expires:%Y-%m-%d}", "key": member.key}
        for name, member in sorted(read_roster(folder).members.items())
    ]
    if as_json:
        typer.echo(json.dumps([{**row, "node_id": node_id_of(row["name"])} for row in rows], indent=2))
        return
    _show_federation(folder)
    if not rows:
        typer.echo("No hospital is enrolled yet.")
        return
    table = Table(box=None, pad_edge=False)
    for heading in ("Hospital", "Status", "Expires", "Key fingerprint"):
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row.values()))
    Console().print(table)


@commands.command()
def renew(
    folder: Folder,
    name: Name,
    request: Annotated[
        Path | None, typer.Option(help="A request made from a new key. The old key stops working.")
    ] = None,
    out: Out = None,
    days: Days = 365,
    fingerprint: Fingerprint = None,
) -> None:
    """Give a hospital a fresh certificate. Its identity and its verdicts stay."""
    from fedwarden import credentials

    _check_free(out)
    credentials.renew(folder, name, request=request, days=days, fingerprint=fingerprint)
    _hand_over(folder, name, out, "Renewed")


@commands.command()
def revoke(folder: Folder, name: Name) -> None:
    """Shut a hospital out, also from a run in progress."""
    from fedwarden import credentials

    credentials.revoke(folder, name)
    typer.echo(f"Revoked {name}. A server that runs from {folder} drops it by itself.")


@commands.command()
def renew_server(
    folder: Folder,
    host: Annotated[
        list[str] | None,
        typer.Option(help=f"{_HOST_HELP} These replace the old ones.", show_default="as before"),
    ] = None,
    days: Days = 825,
) -> None:
    """Give the server a fresh certificate. Hospitals need do nothing."""
    from fedwarden import credentials

    credentials.renew_server(folder, host or (), days=days)
    typer.echo("Renewed the server's certificate. A running server uses it after a restart.")
    _show_federation(folder)


def _check_free(out: Path | None) -> None:
    from fedwarden.errors import FedwardenError

    if out and out.exists():
        raise FedwardenError(f"--out {out} already exists: name a new file")
    if out and not out.parent.is_dir():
        raise FedwardenError(f"--out {out}: there is no folder {out.parent}")


def _hand_over(folder: Path, name: str, out: Path | None, done: str) -> None:
    from fedwarden.credentials import read_roster, write_enrolment

    out = out or folder / f"{name}.enrolment"
    write_enrolment(folder, name, out)
    member = read_roster(folder).member(name)
    typer.echo(f"{done} {name} until {member.expires:%Y-%m-%d}. Its key fingerprint: {member.key}")
    typer.echo(f"Send {out} to the hospital, for `fedwarden enrol accept`. It holds no secret.")


def _show_federation(folder: Path) -> None:
    from fedwarden.credentials.certificates import fingerprint, hosts_of
    from fedwarden.credentials.coordinator import load_server_credentials

    server = load_server_credentials(folder)
    hosts = ", ".join(hosts_of(server.certificate))
    typer.echo(f"Federation fingerprint: {fingerprint(server.authority.public_key())}")
    typer.echo(f"Server certificate: for {hosts}, until {server.certificate.not_valid_after_utc:%Y-%m-%d}")
