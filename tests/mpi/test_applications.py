# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Unmodified programs run over Braid: the demo, an allreduce under Open MPI, and fi_pingpong."""

import re
import shutil

import pytest

from harness import build
from harness.pingpong import pingpong

MIB = 1 << 20
ALLREDUCE = build.ROOT / "examples/allreduce.c"


def assert_allreduce_is_right(output, ranks):
    total = sum(range(1, ranks + 1))
    for rank in range(ranks):
        assert f"Rank {rank} received AllReduce result: {total}\n" in output
        assert f"Rank {rank} checked every element of a 16 MiB AllReduce\n" in output


def test_demo_runs_the_allreduce_and_proves_its_path(guest_root, tmp_path):
    output = build.run("make", "demo", f"O={tmp_path}").check().stdout
    assert_allreduce_is_right(output, 2)
    for name in "bytes_sent", "bytes_received":
        counts = re.search(rf"^{name} +(\d+) +(\d+)$", output, re.MULTILINE).groups()
        assert min(map(int, counts)) >= 16 * MIB
    assert len(re.findall(r"^\[\d/4\] ", output, re.MULTILINE)) == 4
    assert len(output.splitlines()) < 40 and "braid-cluster run" in output


def test_demo_names_its_log_when_a_step_fails(tmp_path):
    (tmp_path / "file").touch()
    result = build.run("make", "demo", f"O={tmp_path}", env={"XDG_CACHE_HOME": f"{tmp_path}/file"})
    log = tmp_path / "demo/demo.log"
    assert result.status and str(log) in result.stderr and "[3/4]" not in result.stdout, result
    assert "Not a directory" in log.read_text()


def test_demos_proof_fails_for_a_job_that_avoids_the_nic(cluster, tmp_path):
    shutil.copy(build.ROOT / "examples/prove-path", tmp_path)
    result = cluster[0].run("./prove-path", 16 * MIB, "true")
    assert result.status == 1 and "did not go through" in result.stderr, result


def test_guests_are_given_the_tsc_frequency_and_do_not_calibrate_it(cluster):
    log = cluster[0].run("dmesg").check().stdout
    assert "tsc: Detected" in log and not re.search("tsc: .*(against PIT|deviates|reference)", log)


def test_users_program_runs_in_guests_from_any_directory_with_no_setting(guest_root, tmp_path):
    work = tmp_path / "my work"
    work.mkdir()
    shutil.copy(ALLREDUCE, work / "app.c")
    build.run(build.BRAID_CLUSTER, *"exec -- mpicc -o app app.c".split(), directory=work).check()
    result = build.run(build.BRAID_CLUSTER, *"run -n 2 -- mpirun -np 4 ./app".split(),
                       directory=work)
    assert_allreduce_is_right(result.check().stdout, 4)


@pytest.mark.long
@pytest.mark.parametrize("kernel", ["6.1", "7"])
def test_allreduce_runs_on_the_other_kernels(guest_root, tmp_path, kernel):
    build.run(build.BRAID_CLUSTER, "exec", "--", "mpicc", "-o", "app", ALLREDUCE,
              directory=tmp_path).check()
    result = build.run(build.BRAID_CLUSTER, "run", "--kernel", kernel, "--env=FI_BRAID_STATS=1",
                       "--", *"mpirun -np 2 ./app".split(), directory=tmp_path).check()
    assert_allreduce_is_right(result.stdout, 2)
    assert min(map(int, re.findall(r" bytes_sent=(\d+)", result.stderr))) >= 16 * MIB


def test_switch_option_offloads_an_unmodified_program(guest_root, tmp_path):
    shutil.copy(ALLREDUCE, tmp_path / "app.c")
    build.run(build.BRAID_CLUSTER, *"exec -- mpicc -o app app.c".split(),
              directory=tmp_path).check()
    result = build.run(build.BRAID_CLUSTER, "run", "--switch", "--env=FI_BRAID_STATS=1", "--",
                       *"mpirun -np 2 ./app".split(), directory=tmp_path).check()
    assert_allreduce_is_right(result.stdout, 2)
    assert result.stderr.count("braid: collectives_offloaded=2\n") == 2
    assert min(map(int, re.findall(r" bytes_sent=(\d+)", result.stderr))) >= 16 * MIB


def test_same_program_runs_on_the_host_with_the_installed_soft_nic(hosts):
    host = hosts[0]
    host.run("mpicc", "-Wall", "-Wextra", "-Werror", "-o", "app", ALLREDUCE).check()
    settings = {"pml": "cm", "mtl": "ofi", "opal_common_ofi_provider_include": "braid",
                "btl": "self", "oob_tcp_if_include": "lo", "mpi_yield_when_idle": "1"}
    result = host.run("mpirun", "--allow-run-as-root", "--oversubscribe", "-np", 4, "./app",
                      env={f"OMPI_MCA_{name}": value for name, value in settings.items()})
    assert_allreduce_is_right(result.check().stdout, 4)
    assert host.traffic()["bytes_received"] >= 4 * 16 * MIB


@pytest.mark.parametrize("mode", ["msg", "tagged"])
def test_fi_pingpong_passes_its_data_check(backend, mode):
    assert re.search(r"^1m ", pingpong(*backend, "-I", 4, mode=mode), re.MULTILINE)
    assert backend[0].traffic()["bytes_received"] >= 4 * MIB
