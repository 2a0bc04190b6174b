"""The package as a user gets it, away from the checkout."""

import json
import site
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import version
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    if not (REPOSITORY / ".git").exists():
        pytest.skip("this copy of the source is no git checkout")
    wanted = f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", REPOSITORY, tmp_path / "clone")
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", tmp_path / "clone")
        (wanted,) = (tmp_path / "dist").glob("*.whl")
    home = tmp_path / "venv"
    venv.create(home)
    # The dependencies are borrowed, but not the editable install: a .pth line is not searched for more.
    (packages,) = home.glob("lib/*/site-packages")
    run(sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-deps", wanted)
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    found = run(home / "bin/python", "-c", "import fedwarden.server as s; print(s.__file__)", cwd=tmp_path)
    assert Path(found.strip()).is_relative_to(home)
    run(home / "bin/fedwarden", "demo", "--task", "ecg-small", "--rounds", "2", "--out", "run", cwd=tmp_path)
    assert json.loads((tmp_path / "run/summary.json").read_text())["finished"]
    assert "<svg" in (tmp_path / "run/report.html").read_text()


def test_help_imports_nothing_heavy():
    listing = "import sys, fedwarden.cli.main; print(*sys.modules)"
    assert not {"torch", "flwr", "numpy", "pydantic"} & set(run(sys.executable, "-c", listing).split())


def test_the_command_names_its_release():
    assert (
        run(Path(sys.executable).with_name("fedwarden"), "--version") == f"fedwarden {version('fedwarden')}\n"
    )


def test_the_light_distribution_differs_only_in_what_it_needs():
    whole, light = (
        tomllib.loads((REPOSITORY / one / "pyproject.toml").read_text()) for one in (".", "light")
    )
    assert light["project"]["version"] == whole["project"]["version"]
    assert set(light["project"]["dependencies"]) < set(whole["project"]["dependencies"])
    assert light["tool"]["setuptools"]["package-data"] == whole["tool"]["setuptools"]["package-data"]
    folders = whole["tool"]["setuptools"]["package-dir"]
    assert light["tool"]["setuptools"]["package-dir"] == {name: f"../{one}" for name, one in folders.items()}
