# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The layer with conda-forge's MPICH, since Debian's is built for UCX and cannot use libfabric."""

import shutil
from pathlib import Path

from . import cache, layers, sandbox
from .messages import Failure, say

# Later builds are made with GCC 15, whose Fortran modules the guests' GCC 14 cannot read.
_PACKAGES = ("mpich=5.0.1=h6f9170e_*", "libfabric=2.6")
_PREFIX = Path("/opt/mpich")
_COMPILERS = {"mpicc": ("cc", "gcc"), "mpicxx": ("c++", "g++"), "mpifort": ("gfortran", "gfortran")}
# These come before Open MPI's on the PATH. conda's other programs would hide Debian's.
_PROGRAMS = {"mpiCC": "mpicxx", **{name: name for name in (
    *_COMPILERS, "mpic++", "mpif77", "mpif90", "mpiexec", "mpirun", "mpichversion", "mpivars",
    "hydra_pmi_proxy")}}


def add(lower: Path) -> Path:
    def make(output: Path, scratch: Path) -> None:
        if not shutil.which("micromamba"):
            raise Failure("MPICH comes from conda-forge, and this machine lacks micromamba "
                          "(install it; in GitHub Actions, use mamba-org/setup-micromamba)")
        say("adding MPICH; this takes under a minute, once")
        cache.hard_link([lower], output)
        prefix = sandbox.inside(output, _PREFIX)
        sandbox.run_quietly(
            ["micromamba", "create", "--yes", "--always-copy", f"--root-prefix={scratch}",
             f"--prefix={prefix}", f"--relocate-prefix={_PREFIX}", "--override-channels",
             "--channel=conda-forge", *_PACKAGES], output.parent / ".log", "cannot fetch MPICH")
        _use_debians_compilers(prefix)
        _make_default(output)

    return layers.obtain(f"mpich-{cache.digest(lower.name, Path(__file__).read_text())}", make)


def _use_debians_compilers(prefix: Path) -> None:
    for name, (theirs, ours) in _COMPILERS.items():
        wrapper = prefix / "bin" / name
        wrapper.write_text(wrapper.read_text().replace(f"x86_64-conda-linux-gnu-{theirs}", ours))
    # The wrappers put this directory first, where its iconv.h and others would hide Debian's.
    for header in (prefix / "include").iterdir():
        if header.is_dir():
            shutil.rmtree(header)
        elif not header.name.startswith(("mpi", "pmpi")):
            header.unlink()


def _make_default(root: Path) -> None:
    for name, program in _PROGRAMS.items():
        (root / "usr/local/bin" / name).symlink_to(_PREFIX / "bin" / program)
    descriptions = root / "usr/local/lib/pkgconfig"
    descriptions.mkdir(exist_ok=True)
    for name in "mpich", "mpi", "mpi-c":
        (descriptions / f"{name}.pc").symlink_to(_PREFIX / "lib/pkgconfig/mpich.pc")
