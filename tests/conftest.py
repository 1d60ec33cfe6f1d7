"""Fixtures for the whole suite."""

import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from lungevaty.cli.app import main


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public scans, tables and expected outputs, which is not part of the repository."""
    folder = os.environ.get("LUNGEVATY_REFERENCE_DATA")
    if not folder:
        pytest.skip("LUNGEVATY_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """made_once(name, make) calls make(folder) once per run, whatever the number of workers, and returns folder."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def folder_for(name, make):
        folder, done = base / name, base / f"{name}.done"
        with FileLock(base / f"{name}.lock"):
            if not done.exists():
                folder.mkdir(exist_ok=True)
                make(folder)
                done.touch()
        return folder

    return folder_for


@pytest.fixture(scope="session")
def real_ct(reference_data, made_once):
    """real_ct("lidc-0001") is that archive, unpacked. Tests only read it."""

    def unpacked(name):
        def unpack(folder):
            with tarfile.open(reference_data / "data" / "ct" / f"{name}.tar.xz") as archive:
                archive.extractall(folder, filter="data")

        return made_once(f"ct-{name}", unpack) / name

    return unpacked


@dataclass
class Finished:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capfd):
    """run("predict", path, ...) calls the command line in this process."""

    def call(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Finished(stop.value.code or 0, *capfd.readouterr())

    return call
