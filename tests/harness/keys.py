# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin that keeps the user's own key file from the tests, and adds --encrypted."""

import os

import pytest

from . import build


def keygen(path):
    """Makes a key file, or adds a key to one. Returns its keys, newest first."""
    build.run(build.sanitized("bin/braidctl"), "keygen", path).check()
    return [bytes.fromhex(line) for line in path.read_text().splitlines() if line[0] != "#"]


def pytest_addoption(parser):
    parser.addoption("--encrypted", action="store_true", help="give every NIC and switch a key")


@pytest.fixture(scope="session", autouse=True)
def _configuration_directory(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("config")
    os.environ["XDG_CONFIG_HOME"] = str(directory)
    os.environ.pop("FI_BRAID_KEY_FILE", None)
    if request.config.getoption("encrypted"):
        keygen(directory / "braid/key")
