# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Tests installation from the source and from packages, and builds for other machines."""

import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from harness import build, conda
from harness.ports import free_udp_port
from harness.process import Process

MIB = 1 << 20
PROGRAMS = ["braid-cluster", "braid-nic", "braid-run", "braid-sim", "braid-switch", "braidctl"]
PACKAGES = ["braid-dkms", "braid-mpi", "braid-provider", "braid-tools"]
LIBRARIES = ("libfabric-dev,libjson-c-dev,libnl-3-dev,libpci-dev,libseccomp-dev,libsystemd-dev,"
             "nettle-dev,libc6-dev,libibverbs-dev")

pytestmark = pytest.mark.deadline(2 * build.SET_UP_TIMEOUT)


def files_in(directory):
    return sorted(path for path in directory.rglob("*") if path.is_symlink() or not path.is_dir())


def test_install_honours_destdir_and_uninstall_removes_only_its_files(tmp_path):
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


@pytest.mark.parametrize("prefix, etc", [("/usr/local", "etc"), ("/opt/braid", "opt/braid/etc")])
def test_driver_file_names_the_verbs_provider(tmp_path, prefix, etc):
    build.make_plain("install-stack", f"DESTDIR={tmp_path}", f"PREFIX={prefix}").check()
    keyword, path = (tmp_path / etc / "libibverbs.d/braid.driver").read_text().split()
    assert keyword == "driver"
    assert Path(f"{tmp_path}{path}-rdmav34.so").samefile(
        f"{tmp_path}{prefix}/lib/libbraid-verbs.so.1")
    assert Path(f"{tmp_path}{prefix}/include/infiniband/braiddv.h").exists()


def test_programs_and_packages_have_the_same_version():
    found = {build.run(build.installed() / "bin" / program, "--version").stdout.split()[1]
             for program in PROGRAMS}
    assert found == {re.match(r"braid \((.*)\)", (build.ROOT / "debian/changelog").read_text())[1]}


@pytest.mark.parametrize("program", ["braid-run", "braid-switch", "braidctl"])
def test_manual_has_every_option(program):
    page = build.installed() / f"share/man/man1/{program}.1"
    assert build.run("groff", "-man", "-ww", "-z", page).check().stderr == ""
    shown = build.run(build.installed() / "bin" / program, "--help").check().stdout
    text = page.read_text().partition(".SH OPEN MPI")[0].replace("\\-", "-")
    assert set(re.findall(r"--\w+", shown)) == set(re.findall(r"--\w+", text))


def is_bound(port):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
        try:
            other.bind(("127.0.0.1", port))
        except OSError:
            return True
        return False


@pytest.mark.parametrize("program, options", [("braid-switch", []),
                                              ("braid-nic", ["--socket", "nic"])])
def test_service_reports_readiness_once_it_listens(program, options, tmp_path):
    unit, = (build.ROOT / "debian").glob(f"*.{program}*.service")
    assert "\nType=notify\n" in unit.read_text()
    argv = [build.installed() / "bin" / program, *options]
    port = free_udp_port()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "notify"))
        manager.settimeout(30)
        service = Process([*argv, "--listen", f"127.0.0.1:{port}"],
                          {**os.environ, "NOTIFY_SOCKET": manager.getsockname()}, tmp_path,
                          tmp_path / "log", 60)
        try:
            assert manager.recv(100) == b"READY=1"
            assert is_bound(port) and (not options or (tmp_path / "nic").is_socket())
            assert not service.ended(within=0.2)
        finally:
            service.kill()


def run_main_job(braid_cluster, directory):
    """Runs an MPI job with the checkout hidden, so that only installed files can be used."""
    shutil.copy(build.ROOT / "examples/allreduce.c", directory / "app.c")
    result = build.run(
        "bwrap", "--dev-bind", "/", "/", "--tmpfs", build.ROOT, "--", "sh", "-ec",
        '"$0" exec -- mpicc -o app app.c; "$0" run --env FI_BRAID_STATS=1 -- mpirun -np 2 ./app',
        braid_cluster, directory=directory).check()
    assert result.stdout.count("checked every element") == 2
    assert min(map(int, re.findall(r" bytes_received=(\d+)", result.stderr))) >= 16 * MIB


@pytest.mark.long
def test_installed_braid_cluster_needs_no_checkout(guest_root, tmp_path):
    build.make_plain("install", f"PREFIX={tmp_path}/prefix").check()
    (tmp_path / "work").mkdir()
    run_main_job(tmp_path / "prefix/bin/braid-cluster", tmp_path / "work")


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("debs")
    build.run(build.ROOT / "scripts/install-packages", "lintian", "systemd").check()
    build.make("deb", f"O={directory}").check()
    return {name: next((directory / "deb").glob(f"{name}_*.deb")) for name in PACKAGES}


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


# A mock systemctl, for a host on which every unit is running and none is enabled.
SYSTEMCTL = """#!/bin/sh
echo "$*" >> /run/calls
case "$*" in *is-enabled*) echo disabled; exit 1;; esac
"""


def run_maintainer_scripts(package, directory, *commands):
    """Returns the scripts' output, and their systemctl calls that start or stop a unit."""
    build.run("dpkg-deb", "--control", package, directory / "scripts").check()
    for name in "run/systemd/system", "bin":
        (directory / name).mkdir(parents=True)
    (directory / "bin/systemctl").write_text(SYSTEMCTL)
    (directory / "bin/systemctl").chmod(0o755)
    (directory / "run/calls").touch()
    # Two mock NICs listen in the scripts' network namespace, and "busy" has a guest connected.
    prologue = """import socket, os, subprocess, sys
held = [socket.socket(socket.AF_UNIX) for _ in range(3)]
for name, listener in zip(("idle", "busy"), held):
    os.makedirs(f"/run/braid/{name}")
    listener.bind(f"/run/braid/{name}/socket")
    listener.listen()
held[2].connect("/run/braid/busy/socket")
held.append(held[1].accept())
for command in sys.argv[1:]:
    if os.path.exists(command.split()[0]):
        subprocess.run(command.split(), check=True)
"""
    result = build.run(
        "bwrap", "--unshare-net", "--ro-bind", "/", "/", "--dev", "/dev",
        "--bind", directory / "run", "/run", "--tmpfs", "/var/lib/systemd",
        "--tmpfs", "/etc/systemd", "--tmpfs", "/usr/sbin", "--", "python3", "-c", prologue,
        *(f"./{command}" for command in commands), directory=directory / "scripts",
        env={"PATH": f"{directory}/bin:/usr/bin",
             "DPKG_MAINTSCRIPT_PACKAGE": "braid-tools"}).check()
    return result.stdout, re.findall(r"((?:[\w-]*start|stop) \S+)$",
                                     (directory / "run/calls").read_text(), re.MULTILINE)


@pytest.mark.long
def test_upgrade_restarts_the_switch_and_each_nic_that_has_no_guest(debs, tmp_path):
    output, calls = run_maintainer_scripts(
        debs["braid-tools"], tmp_path, "prerm upgrade 2", "preinst upgrade 1 2", "postrm upgrade 2",
        "postinst configure 1")
    assert calls == ["try-restart braid-switch.service", "try-restart braid-nic@idle.service"]
    assert "braid-nic@busy keeps running the former version" in output


@pytest.mark.long
def test_first_installation_starts_nothing(debs, tmp_path):
    assert run_maintainer_scripts(debs["braid-tools"], tmp_path, "preinst install",
                                  "postinst configure") == ("", [])


@pytest.mark.long
def test_packaged_braid_cluster_needs_no_checkout(unpacked, guest_root, tmp_path):
    (tmp_path / "work").mkdir()
    run_main_job(unpacked / "usr/bin/braid-cluster", tmp_path / "work")


# The script first removes the stack that braid-cluster put in the guest.
INSTALL_AND_PURGE = """
    rmmod braid
    rm /usr/lib/x86_64-linux-gnu/libfabric /etc/modprobe.d/braid.conf
    rm /usr/lib/x86_64-linux-gnu/libbraid-verbs.so* /etc/libibverbs.d/braid.driver
    rm /usr/include/infiniband/braiddv.h /usr/lib/x86_64-linux-gnu/libnccl-net-braid.so
    rm /etc/openmpi/openmpi-mca-params*.conf
    umount /usr/lib/braid
    unset FI_PROVIDER_PATH
    if fi_info -p braid; then exit 1; fi
    ours() {
        for directory in /etc /var/lib/dkms /usr/*; do
            find "$directory" -name '*braid*'
            echo 2 > /proc/sys/vm/drop_caches  # virtiofsd has a descriptor for each cached file
        done | sort
    }
    ours > before

    dpkg --install deb/braid-dkms_* deb/braid-mpi_* deb/braid-provider_* deb/braid-tools_* ||
        { cat /var/lib/dkms/braid/*/build/make.log; exit 1; }
    modprobe "$(cat /sys/bus/pci/devices/0000:01:00.0/modalias)"
    modinfo --field=filename braid
    braidctl doctor
    ibv_devinfo -d braid0
    FI_BRAID_DEVICE=soft braid-run ibv_devinfo -d braid_soft0
    FI_BRAID_STATS=1 FI_BRAID_SHM=0 braid-run mpirun -np 2 ./app

    rmmod braid
    dpkg --purge braid-dkms braid-mpi braid-provider braid-tools
    ours | diff before -
"""


@pytest.mark.long
def test_packages_install_work_and_leave_nothing_behind(tmp_path):
    """The packages are built in the guest's root, since they depend on its release's libraries."""
    software = ("--package=dkms", "--package=build-essential", "--package=debhelper",
                "--package=dh-dkms", "--")
    shutil.copytree(build.ROOT, tmp_path / "source", symlinks=True,
                    ignore=shutil.ignore_patterns(".*", "build", "tests"))
    build.run(build.BRAID_CLUSTER, "exec", *software, "make", "-C", "source", "deb",
              f"O={tmp_path}", directory=tmp_path).check()
    build.run(build.BRAID_CLUSTER, "exec", *software, "mpicc", "-o", "app",
              build.ROOT / "examples/allreduce.c", directory=tmp_path).check()
    result = build.run(build.BRAID_CLUSTER, "run", "-n", 1, *software, "sh", "-exc",
                       INSTALL_AND_PURGE, directory=tmp_path).check()
    assert "/updates/dkms/braid.ko" in result.stdout
    assert result.stdout.count("checked every element") == 2
    assert min(map(int, re.findall(r" bytes_received=(\d+)", result.stderr))) >= 16 * MIB


@pytest.mark.long
def test_user_space_cross_compiles_for_arm64(tmp_path):
    root, output = tmp_path / "root", tmp_path / "build"
    build.run(build.ROOT / "scripts/install-packages", "gcc-aarch64-linux-gnu",
              "libc6-dev-arm64-cross").check()
    suite = re.search(r"VERSION_CODENAME=(\w+)", Path("/etc/os-release").read_text())[1]
    build.run("mmdebstrap", "--mode=unshare", "--variant=extract", "--architectures=arm64",
              f"--include={LIBRARIES}", suite, f"{root}.tar").check()
    root.mkdir()
    build.run("tar", "--extract", "--exclude=./dev", f"--file={root}.tar", directory=root).check()
    libraries = [f"{root}{place}/aarch64-linux-gnu" for place in ("/usr/lib", "/lib")]
    build.make(f"O={output}", "CC=aarch64-linux-gnu-gcc", "MPICC=none", "CFLAGS=-O2 -Werror",
               f"CPPFLAGS=-idirafter {root}/usr/include -idirafter {root}/usr/include/libnl3 "
               f"-idirafter {root}/usr/include/aarch64-linux-gnu",
               f"LDFLAGS=--sysroot={root} " + " ".join(
                   f"-L{place} -Wl,-rpath-link={place}" for place in libraries)).check()
    for name in ("lib/libfabric/libbraid-fi.so", "lib/libbraid-verbs.so",
                 *(f"bin/{program}" for program in PROGRAMS[1:])):
        assert "AArch64" in build.run("readelf", "--file-header", output / name).check().stdout


@pytest.mark.long
def test_provider_builds_against_glibc_2_28_and_runs(hosts, tmp_path):
    root = conda.environment("sysroot_linux-64=2.28") / "x86_64-conda-linux-gnu/sysroot"
    headers = tmp_path / "headers"
    shutil.copytree("/usr/include/rdma", headers / "rdma")
    provider = tmp_path / "lib/libfabric/libbraid-fi.so"
    shutil.copytree("/usr/include/nettle", headers / "nettle")
    shutil.copy("/usr/include/intel-ipsec-mb.h", headers)
    for library in "libfabric.so", "libnettle.so":
        shutil.copy(build.run("gcc", f"-print-file-name={library}").check().stdout.strip(), headers)
    build.make(f"O={tmp_path}", "CFLAGS=-O2 -Werror", f"CPPFLAGS=--sysroot={root} -I{headers}",
               f"LDFLAGS=--sysroot={root} -B{root}/usr/lib64 -L{root}/usr/lib64 -L{headers}",
               provider).check()
    symbols = build.run("objdump", "--dynamic-syms", provider).check().stdout
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 28
    unversioned = re.findall(r"\*UND\*\s+0+\s+(?:Base\s+)?([a-z]\w+)$", symbols, re.MULTILINE)
    assert unversioned == []
    assert "Braid is ready" in hosts[0].run(build.installed() / "bin/braidctl", "doctor", env={
        "FI_PROVIDER_PATH": str(provider.parent)}).check().stdout
