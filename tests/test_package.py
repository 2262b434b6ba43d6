"""The project as it is installed, away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import forkpoint as fp

ROOT = Path(__file__).parents[1]
ROOMS = ("workbench", "probes", "interventions", "experiments", "app")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(
        ROOT,
        folder / "source",
        ignore=shutil.ignore_patterns(".*", "__pycache__", "runs", "build", "*.egg-info"),
    )
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, source],
        check=True,
        capture_output=True,
        cwd=folder,
    )
    return next(folder.glob("*.whl"))


def test_every_public_name_resolves():
    for package in (fp, *(__import__(f"forkpoint.{room}", fromlist=["_"]) for room in ROOMS[:-1])):
        assert package.__all__ and all(callable(getattr(package, name)) for name in package.__all__)


def test_the_wheel_holds_every_file_of_the_five_folders_and_no_other_package(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    files = [
        p for room in ROOMS for p in (ROOT / room).rglob("*") if p.is_file() and p.suffix != ".pyc"
    ]
    # No recipe reads the planted memory.
    planted = ROOT / "experiments/demo/checkpoints/planted"
    files = [p for p in files if not p.is_relative_to(planted)]
    expected = {p.relative_to(ROOT).as_posix() for p in files} | {
        "__init__.py",
        "__init__.pyi",
        "py.typed",
    }
    assert held == {f"forkpoint/{name}" for name in expected}


@pytest.mark.real
def test_the_demo_runs_from_the_wheel_beside_a_users_own_app_and_experiments(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    for name in ("app.py", "experiments/__init__.py", "workbench.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("raise SystemExit('a module of the user was imported')")
    (tmp_path / "script.py").write_text(
        "import forkpoint.app.cli as cli\nprint(cli.__file__)\ncli.main()\n"
    )
    small = [
        "problems.limit=2",
        "sampling.samples=1",
        "steps.cross_sample.control=false",
        "steps.patch.decisions=1",
        "steps.path_patch.decisions=1",
        "steps.lens.decisions=1",
    ]
    result = subprocess.run(
        [sys.executable, "script.py", "demo", *(f"--set={assignment}" for assignment in small)],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(tmp_path / "site"))
    assert "RL changed" in result.stdout and "app runs/demo" in result.stdout
