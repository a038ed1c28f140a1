# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Installing, from the source or from packages, and building for other machines."""

import re
import shutil
from pathlib import Path

import pytest

from harness import build, conda

MIB = 1 << 20
PROGRAMS = ["braid-cluster", "braid-nic", "braid-sim", "braid-switch", "braidctl"]
PACKAGES = ["braid-dkms", "braid-mpi", "braid-provider", "braid-tools"]
LIBRARIES = "libfabric-dev,libjson-c-dev,libnl-3-dev,libpci-dev,libc6-dev"

pytestmark = pytest.mark.deadline(2 * build.SET_UP_TIMEOUT)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def test_destdir_takes_everything_and_uninstall_only_that(tmp_path):
    place = (f"DESTDIR={tmp_path}/a stage", "PREFIX=/opt/braid")
    prefix = tmp_path / "a stage/opt/braid"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin/another").touch()
    build.make_plain("install", *place).check()
    for program in PROGRAMS:
        assert re.fullmatch(rf"{program} [\d.]+\n", build.run(prefix / "bin" / program, "--version")
                            .check().stdout)
    build.make_plain("uninstall", *place).check()
    assert files_in(tmp_path) == [prefix / "bin/another"]


def test_one_version_is_everywhere():
    said = {build.run(build.installed() / "bin" / program, "--version").stdout.split()[1]
            for program in PROGRAMS}
    assert said == {re.match(r"braid \((.*)\)", (build.ROOT / "debian/changelog").read_text())[1]}


@pytest.mark.parametrize("program", ["braid-switch", "braidctl"])
def test_manual_has_every_option(program):
    page = build.installed() / f"share/man/man1/{program}.1"
    assert build.run("groff", "-man", "-ww", "-z", page).check().stderr == ""
    shown = build.run(build.installed() / "bin" / program, "--help").check().stdout
    assert set(re.findall(r"--\w+", shown)) == set(
        re.findall(r"--\w+", page.read_text().replace("\\-", "-")))


def run_main_job(braid_cluster, folder):
    """The checkout is hidden, so nothing can come from there."""
    shutil.copy(build.ROOT / "examples/allreduce.c", folder / "app.c")
    result = build.run(
        "bwrap", "--dev-bind", "/", "/", "--tmpfs", build.ROOT, "--", "sh", "-ec",
        '"$0" exec -- mpicc -o app app.c; "$0" run --env FI_BRAID_STATS=1 -- mpirun -np 2 ./app',
        braid_cluster, folder=folder).check()
    assert result.stdout.count("checked every element") == 2
    assert min(map(int, re.findall(r"bytes_received=(\d+)", result.stderr))) >= 16 * MIB


@pytest.mark.long
def test_installed_braid_cluster_needs_no_checkout(guest_root, tmp_path):
    build.make_plain("install", f"PREFIX={tmp_path}/prefix").check()
    (tmp_path / "work").mkdir()
    run_main_job(tmp_path / "prefix/bin/braid-cluster", tmp_path / "work")


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debs")
    build.run(build.ROOT / "scripts/install-packages", "lintian", "systemd").check()
    build.make("deb", f"O={folder}").check()
    return {name: next((folder / "deb").glob(f"{name}_*.deb")) for name in PACKAGES}


@pytest.mark.long
def test_packages_are_clean_under_lintian(debs):
    result = build.run("lintian", "--allow-root", "--fail-on=error,warning", *debs.values()).check()
    assert result.stdout == ""


@pytest.fixture
def unpacked(debs, tmp_path):
    build.run("dpkg-deb", "--extract", debs["braid-tools"], tmp_path / "root").check()
    return tmp_path / "root"


@pytest.mark.long
def test_systemd_accepts_the_units(unpacked, tmp_path):
    units = list(unpacked.glob("**/systemd/system/*.service"))
    assert sorted(unit.name for unit in units) == ["braid-nic@.service", "braid-switch.service"]
    for unit in units:
        unit.write_text(unit.read_text().replace("=/usr/bin/", f"={unpacked}/usr/bin/"))
    assert build.run("systemd-analyze", "verify", "--man=no", *units).check().stderr == ""


@pytest.mark.long
def test_packaged_braid_cluster_needs_no_checkout(unpacked, guest_root, tmp_path):
    (tmp_path / "work").mkdir()
    run_main_job(unpacked / "usr/bin/braid-cluster", tmp_path / "work")


# The guest first loses the stack that braid-cluster gave it. braid-mpi is left out, since it
# needs the Open MPI of the host that built it.
LIFE_OF_THE_PACKAGES = """
    rmmod braid
    rm /usr/lib/x86_64-linux-gnu/libfabric /etc/modprobe.d/braid.conf
    umount /usr/lib/braid
    if fi_info -p braid; then exit 1; fi
    ours() {
        for folder in /etc /var/lib/dkms /usr/*; do
            find "$folder" -name '*braid*'
            echo 2 > /proc/sys/vm/drop_caches  # virtiofsd has a descriptor for each cached file
        done | sort
    }
    ours > before

    dpkg --install braid-dkms_*.deb braid-provider_*.deb braid-tools_*.deb ||
        { cat /var/lib/dkms/braid/*/build/make.log; exit 1; }
    modprobe "$(cat /sys/bus/pci/devices/0000:01:00.0/modalias)"
    modinfo --field=filename braid
    braidctl doctor
    FI_BRAID_STATS=1 mpirun -np 2 ./app

    rmmod braid
    dpkg --purge braid-dkms braid-provider braid-tools
    ours | diff before -
"""


@pytest.mark.long
def test_packages_install_work_and_leave_nothing_behind(debs, tmp_path):
    for package in debs.values():
        shutil.copy(package, tmp_path)
    software = ("--package", "dkms", "--")
    build.run(build.BRAID_CLUSTER, "exec", *software, "mpicc", "-o", "app",
              build.ROOT / "examples/allreduce.c", folder=tmp_path).check()
    result = build.run(build.BRAID_CLUSTER, "run", "-n", 1, *software, "sh", "-exc",
                       LIFE_OF_THE_PACKAGES, folder=tmp_path).check()
    assert "/updates/dkms/braid.ko" in result.stdout
    assert result.stdout.count("checked every element") == 2
    assert min(map(int, re.findall(r"bytes_received=(\d+)", result.stderr))) >= 16 * MIB


@pytest.mark.long
def test_user_space_cross_compiles_for_arm64(tmp_path):
    root, output = tmp_path / "root", tmp_path / "build"
    build.run(build.ROOT / "scripts/install-packages", "gcc-aarch64-linux-gnu",
              "libc6-dev-arm64-cross").check()
    suite = re.search(r"VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text())[1]
    build.run("mmdebstrap", "--mode=unshare", "--variant=extract", "--architectures=arm64",
              f"--include={LIBRARIES}", suite, f"{root}.tar").check()
    root.mkdir()
    build.run("tar", "--extract", "--exclude=./dev", f"--file={root}.tar", folder=root).check()
    libraries = [f"{root}{place}/aarch64-linux-gnu" for place in ("/usr/lib", "/lib")]
    build.make(f"O={output}", "CC=aarch64-linux-gnu-gcc", "MPICC=none", "CFLAGS=-O2 -Werror",
               f"CPPFLAGS=-idirafter {root}/usr/include -idirafter {root}/usr/include/libnl3 "
               f"-idirafter {root}/usr/include/aarch64-linux-gnu",
               f"LDFLAGS=--sysroot={root} " + " ".join(
                   f"-L{place} -Wl,-rpath-link={place}" for place in libraries)).check()
    for name in "lib/libfabric/libbraid-fi.so", *(f"bin/{program}" for program in PROGRAMS[1:]):
        assert "AArch64" in build.run("readelf", "--file-header", output / name).check().stdout


@pytest.mark.long
def test_provider_builds_against_glibc_2_28_and_runs(hosts, tmp_path):
    root = conda.environment("sysroot_linux-64=2.28") / "x86_64-conda-linux-gnu/sysroot"
    headers = tmp_path / "headers"
    shutil.copytree("/usr/include/rdma", headers / "rdma")
    provider = tmp_path / "lib/libfabric/libbraid-fi.so"
    fabric = build.run("gcc", "-print-file-name=libfabric.so").check().stdout.strip()
    shutil.copy(fabric, headers)
    build.make(f"O={tmp_path}", "CFLAGS=-O2 -Werror", f"CPPFLAGS=--sysroot={root} -I{headers}",
               f"LDFLAGS=--sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{headers}",
               provider).check()
    symbols = build.run("objdump", "--dynamic-syms", provider).check().stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 28
    unversioned = re.findall(r"\*UND\*\s+0+\s+(?:Base\s+)?([a-z]\w+)$", symbols, re.MULTILINE)
    assert unversioned == []
    assert "Braid is ready" in hosts[0].run(build.installed() / "bin/braidctl", "doctor", env={
        "FI_PROVIDER_PATH": str(provider.parent)}).check().stdout
