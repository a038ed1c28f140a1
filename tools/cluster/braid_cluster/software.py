# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the guests' root holds and shares, from the options that `run` and `exec` both take."""

import argparse
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from . import cache, kernel, layers, mpich, root, sandbox, stack, values

MPI_NAMES = ("openmpi", "mpich")

kernel_name = partial(values.choice, kernel.NAMES)
mpi_name = partial(values.choice, MPI_NAMES)


@dataclass(frozen=True)
class Software:
    kernel: str
    mpi: str
    packages: list[str]
    setup: layers.SetUp | None
    mounts: list[sandbox.Mount]
    environment: dict[str, str]


@dataclass(frozen=True)
class Installation:
    system: kernel.System  # with none of the user's choices but the kernel
    root: Path
    stack: Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """A repeatable option adds to the list that the project file gives as its default."""
    parser.set_defaults(setup_inputs=[])
    parser.add_argument("--project", metavar="FILE",
                        help="the project file, or none (default: the nearest braid-cluster.toml, "
                             "from the current directory upwards)")
    parser.add_argument("--kernel", type=kernel_name, default=kernel.DEFAULT,
                        metavar="|".join(kernel.NAMES),
                        help="the version of Linux, and of its headers; debug is 6.12 with KASAN "
                             "and lockdep, built on first use (default: %(default)s)")
    parser.add_argument("--mpi", type=mpi_name, default=MPI_NAMES[0], metavar="|".join(MPI_NAMES),
                        help="the MPI that mpicc and mpiexec belong to (default: %(default)s)")
    parser.add_argument("--package", type=values.packages, action="extend", default=[],
                        metavar="NAME", help="add a Debian package; repeatable")
    parser.add_argument("--setup", type=values.script, default=argparse.SUPPRESS, metavar="SCRIPT",
                        help="a script that changes the root once, with the result cached; or none")
    parser.add_argument("--mount", type=values.mount, action="append", default=[],
                        metavar="DIR[:TARGET][:ro]",
                        help="share another directory, at its own path or at TARGET; repeatable")
    parser.add_argument("--env", type=values.variable, action="append", default=[],
                        metavar="NAME[=VALUE]",
                        help="set a variable, by default to the caller's value; repeatable")


def from_options(options: argparse.Namespace, project_file: Path | None) -> Software:
    mounts, script = options.mount, getattr(options, "setup", None)
    if project_file and project_file.parent != Path.cwd():
        mounts = [sandbox.writable(project_file.parent, project_file.parent), *mounts]
    return Software(options.kernel, options.mpi, sorted(set(options.package)),
                    layers.SetUp(script, options.setup_inputs) if script else None,
                    list({mount.target: mount for mount in mounts}.values()), dict(options.env))


def obtain(software: Software) -> Installation:
    """Builds whatever the cache lacks. Each step's result is the base of the next."""
    system = kernel.obtain(software.kernel)
    with_mpi = mpich.add(system.root) if software.mpi == "mpich" else system.root
    top = layers.add_packages(with_mpi, software.packages) if software.packages else with_mpi
    if software.setup:
        top = layers.add_setup(top, software.setup)
    return Installation(system, top, stack.obtain(replace(system, root=with_mpi)))


def cache_key(software: Software) -> str:
    """Returns a name for all that obtain() builds. Braid's source includes this tool's recipes."""
    own = cache.digest(software.kernel, software.mpi, stack.source_digest(),
                       software.setup.digest() if software.setup else "", *software.packages)
    return f"braid-{root.name()}-{own}"
