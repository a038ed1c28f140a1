# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""One build of Braid serves each libibverbs, and braid-run adds the soft NIC to any of them."""

import os
import re
import shutil
from pathlib import Path

import pytest

from harness import build, conda
from harness.mpi import LAUNCHER_SETTINGS, TWO_HOSTS

BRAID_RUN = "braid/bin/braid-run"
SOFT = "braid_soft0"
SRD_EXAMPLE = build.ROOT / "examples/srd.c"
SYSTEM = Path("/usr/lib/x86_64-linux-gnu/libibverbs.so.1")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Holds the programs and a copy of Braid, since `braid-cluster exec` sees one directory."""
    directory = tmp_path_factory.mktemp("files")
    shutil.copytree(build.installed(), directory / "braid", symlinks=True,
                    ignore=shutil.ignore_patterns("share"))
    for name in "every_call", "by_dlopen":
        build.run(*"gcc -O2 -Wall -Werror -D_GNU_SOURCE -o".split(), directory / name,
                  Path(__file__).with_name(f"{name}.c"), "-Wl,--as-needed", "-libverbs").check()
    return directory


@pytest.fixture
def host(hosts, files):
    shutil.copytree(files, hosts[0].directory, symlinks=True, dirs_exist_ok=True)
    return hosts[0]


@pytest.fixture(scope="module")
def conda_prefix():
    return conda.environment("rdma-core")


def release_and_devices(result):
    """Reads the output of every_call."""
    library, *devices = result.check().stdout.split()
    return int(library.split(".")[-2]), devices


def listed(result):
    return re.findall(r"hca_id:\s+(\S+)", result.stdout)


def test_debian_12s_libibverbs(host):
    assert release_and_devices(host.run(BRAID_RUN, "./every_call")) == (44, [SOFT])


def test_debian_13s_libibverbs(host, guest_root):
    result = host.run(build.BRAID_CLUSTER, "exec", "--env=FI_BRAID_DEVICE", "--", BRAID_RUN,
                      "./every_call")
    assert release_and_devices(result) == (56, [SOFT])


def test_conda_forges_libibverbs(host, conda_prefix):
    release, devices = release_and_devices(
        host.run(BRAID_RUN, "./every_call", env={"LD_LIBRARY_PATH": f"{conda_prefix}/lib"}))
    assert release >= 64 and devices == [SOFT]


@pytest.mark.parametrize("how", ["by path", "on the PATH", "in a script"])
def test_program_with_an_rpath_to_its_own_libibverbs(host, conda_prefix, how):
    program = conda_prefix / "bin/ibv_devinfo"
    command, env = {
        "by path": (["env", program], {}),
        "on the PATH": (["ibv_devinfo"], {"PATH": f"{program.parent}:{os.environ['PATH']}"}),
        "in a script": (["sh", "-c", f"exec {program}"], {"CONDA_PREFIX": str(conda_prefix)}),
    }[how]
    assert listed(host.run(BRAID_RUN, *command, env=env).check()) == [SOFT]


def test_system_directory_on_the_library_path_does_not_hide_the_soft_nic(host):
    result = host.run(BRAID_RUN, "./by_dlopen", SYSTEM.name,
                      env={"LD_LIBRARY_PATH": str(SYSTEM.parent)})
    assert result.check().stdout.split() == [SOFT]


def test_unknown_libibverbs_is_refused_by_name(host):
    library = host.directory / "other/libibverbs.so.1.99.99.0"
    library.parent.mkdir()
    library.write_bytes(SYSTEM.read_bytes().replace(b"register_driver_34", b"register_driver_99"))
    library.with_name(SYSTEM.name).symlink_to(library)
    result = host.run(BRAID_RUN, "ibv_devinfo", env={"LD_LIBRARY_PATH": str(library.parent)})
    assert f"does not know the private ABI of {library} (use rdma-core" in result.stderr
    assert result.status > 0 and listed(result) == []


@pytest.mark.parametrize("name", ["libibverbs.so", "libibverbs.so.1"])
def test_dlopen_and_dlvsym_find_the_soft_nic(host, name):
    assert host.run(BRAID_RUN, "./by_dlopen", name).check().stdout.split() == [SOFT]


def test_soft_nic_needs_no_privilege_sysfs_or_device_node(host, namespaces_work):
    result = host.run("bwrap", "--unshare-all", "--uid", 65534, "--gid", 65534, "--cap-drop", "ALL",
                      "--ro-bind", "/", "/", "--tmpfs", "/sys", "--dev", "/dev", "--",
                      "prlimit", "--memlock=65536", BRAID_RUN, "./every_call")
    assert release_and_devices(result)[1] == [SOFT]


def test_build_tree_needs_no_installation(host):
    result = host.run(build.plain("bin/braid-run"), "ibv_devinfo",
                      env={"FI_PROVIDER_PATH": str(build.plain("lib/libfabric/libbraid-fi.so")
                                                   .parent)})
    assert listed(result.check()) == [SOFT]


def test_prefix_may_have_a_space(host, conda_prefix):
    (host.directory / "braid").rename(host.directory / "a b")
    for program in "ibv_devinfo", conda_prefix / "bin/ibv_devinfo":
        assert listed(host.run("a b/bin/braid-run", program).check()) == [SOFT]


def test_printed_environment_shows_the_soft_nic(host):
    result = host.run("sh", "-c", f'eval "$({BRAID_RUN} --print)" && ibv_devinfo')
    assert listed(result.check()) == [SOFT]


def test_soft_nic_is_on_every_node_of_a_job(host, namespaces_work):
    result = host.run(TWO_HOSTS, BRAID_RUN, "mpirun", "-np", 2, "--map-by", "node", "sh", "-c",
                      f'echo $(hostname) $(./by_dlopen {SYSTEM.name})',
                      env=LAUNCHER_SETTINGS)
    assert sorted(result.check().stdout.splitlines()) == [
        f"{node} {SOFT}" for node in ("first", "second")]


@pytest.mark.parametrize("library, devices", [("libnccl.so.2", []), ("libother.so.2", [SOFT])])
def test_soft_nic_is_hidden_from_nccl(host, library, devices):
    """The program's main() is in a library of that name."""
    host.run("gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library,
             Path(__file__).with_name("by_dlopen.c")).check()
    host.run("gcc", "-o", "job", f"./{library}").check()
    assert host.run(BRAID_RUN, "./job", SYSTEM.name).stdout.split() == devices


def test_program_keeps_the_libibverbs_of_its_runpath(host, conda_prefix):
    host.run("gcc", "-D_GNU_SOURCE", "-o", "job", Path(__file__).with_name("every_call.c"),
             "-libverbs", f"-Wl,--enable-new-dtags,-rpath,{conda_prefix}/lib").check()
    release, devices = release_and_devices(host.run(BRAID_RUN, "./job"))
    assert release >= 64 and devices == [SOFT]


def test_libfabric_program_does_not_load_the_verbs_provider(host):
    loaded = host.run(BRAID_RUN, "env", "LD_DEBUG=files", "fi_info").check().stderr
    assert "libbraid-front.so" in loaded and "libbraid-verbs.so" not in loaded


def test_preloaded_front_lets_a_sanitized_program_start(host, conda_prefix):
    result = host.run(BRAID_RUN, build.sanitized("bin/braid-sim"), "--version",
                      env={"CONDA_PREFIX": str(conda_prefix)})
    assert result.check().stdout.startswith("braid-sim")


@pytest.fixture
def guest(cluster, files):
    shutil.copy(files / "every_call", cluster[0].directory)
    return cluster[0]


def test_stock_libibverbs_loads_the_provider_for_the_pci_device(guest):
    assert release_and_devices(guest.run("./every_call")) == (56, ["braid0"])


def test_real_device_stays_visible_and_usable_after_the_soft_nic(guest):
    assert release_and_devices(guest.run("braid-run", "./every_call"))[1] == ["braid0"]
    both = guest.run("braid-run", "./every_call", env={"FI_BRAID_DEVICE": "soft"})
    assert release_and_devices(both)[1] == [SOFT, "braid0"]


def test_libfabrics_other_providers_probe_the_pci_device_in_silence(guest):
    result = guest.run("fi_info", env={"FI_PROVIDER": None}).check()
    offered = set(re.findall(r"provider: (\w+)", result.stdout))
    assert "braid" in offered and "efa" not in offered and result.stderr == ""


def overtaking_messages(result):
    """Reads the output of the SRD example."""
    return int(re.fullmatch(r"256 messages arrived, (\d+) of them .*\n", result.check().stdout)[1])


def test_srd_example_sees_reordering_on_the_soft_nic(host):
    prefix = host.directory / "braid"
    host.run("cc", "-o", "srd", SRD_EXAMPLE, f"-I{prefix}/include", f"-L{prefix}/lib",
             f"-Wl,-rpath,{prefix}/lib", "-lbraid-verbs", "-libverbs").check()
    assert overtaking_messages(host.run(BRAID_RUN, "--faults", "reorder=50%", "./srd")) > 0


def test_guest_builds_and_runs_the_srd_example(guest):
    shutil.copy(SRD_EXAMPLE, guest.directory)
    guest.run("cc", "-o", "srd", "srd.c", "-lbraid-verbs", "-libverbs").check()
    assert overtaking_messages(guest.run("./srd")) < 256


def test_libraries_export_only_their_entry_points():
    def exported(name):
        return build.run("nm", "--dynamic", "--defined-only", "--format=just-symbols",
                         build.installed() / "lib" / name).check().stdout.split()

    assert exported("libbraid-verbs.so") == ["braid_soft_verbs", "braiddv_create_qp_ex",
                                             "braiddv_is_supported"]
    assert all(re.match("_?ibv_|IBVERBS_", name)
               for name in exported("braid/verbs/libbraid-front.so"))
