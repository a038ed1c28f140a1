# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A pytest plugin for --kernel, which runs only the guest tests, on the kernel that it names."""

import pytest

from .cluster import Fabric


def fabric_of(item):
    """Returns the Fabric that a test's `fabric` mark asks for, or the default."""
    return Fabric(**_fabric_arguments(item))


def need_udmabuf(fabric):
    if fabric.kernel == "6.1":
        pytest.skip("Debian builds Linux 6.1 without udmabuf")


def _fabric_arguments(item):
    mark = item and item.get_closest_marker("fabric")
    return mark.kwargs if mark else {}


def _uses_guests(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "cluster" in getattr(item, "fixturenames", ()) or "pci" in parameters


def pytest_addoption(parser):
    parser.addoption("--kernel", choices=["6.1", "6.12", "7", "debug"],
                     help="run only the guest tests that name no kernel, on this one")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not (kernel := config.getoption("kernel")):
        return
    chosen = [item for item in items if _uses_guests(item) and not fabric_of(item).kernel]
    config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
    items[:] = chosen
    for item in items:
        arguments = {**_fabric_arguments(item), "kernel": kernel}
        item.add_marker(pytest.mark.fabric(**arguments), append=False)
