# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""braid-run's promises: what reaches the ranks, what the user keeps, and what is refused."""

import json
import os
import re
import shutil
import signal

import pytest

from harness import build, skips
from harness.agent import POLL_SECONDS
from harness.machine import printed_counters
from harness.mpi import (LAUNCHER_SETTINGS, MIB, RANKS, ROUNDS, SOURCES, TWO_HOSTS,
                         assert_local_pairs_shared_memory, build_app, launch, start_job)

BRAID_RUN = "braid/bin/braid-run"  # as start_job() installs it
UNSET = {"FI_PROVIDER": None, "FI_PROVIDER_PATH": None}
SHOW = ["sh", "-c", 'echo "$(hostname)|$FI_BRAID_FAULTS|$FI_BRAID_TIMEOUT|$MINE"']


@pytest.fixture
def host(hosts):
    return hosts[0]


def braid_run(host, *arguments, **env):
    return host.run(build.installed() / "bin/braid-run", *arguments,
                    env={**UNSET, **LAUNCHER_SETTINGS, **env})


def assert_all_pairs_passed(result):
    assert f"{RANKS} ranks heard from each other" in result.check().stdout


def test_readme_example_is_a_make_target_and_one_line(make_topology):
    """The job has a network namespace, since with no setting it takes the machine's interface."""
    host = make_topology(mbits=None).machines[0]
    hint = build.make_plain("soft").check().stdout
    line = re.search(r"^make soft.*\n(.*)", (build.ROOT / "README.md").read_text(), re.M)[1]
    line = line.replace("build/", f"{build.OUTPUT}/plain/")
    assert line in hint
    result = host.run("sh", "-c", line, env={**UNSET, **LAUNCHER_SETTINGS, "FI_BRAID_DEVICE": None,
                                             "FI_BRAID_SHM": None})
    assert result.check().stdout.count("checked every element") == 2
    assert host.traffic()["shm_bytes_received"] >= 16 * MIB


def test_plain_libfabric_program_finds_only_braid(host):
    offered = braid_run(host, "fi_info").check().stdout
    assert set(re.findall(r"provider: (.*)", offered)) == {"braid"}


def test_prefix_may_have_any_name_and_be_moved(host, mpi, namespaces_work):
    prefix = shutil.copytree(mpi.prefix, host.directory / "a b=c")
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    (host.directory / "link").symlink_to(prefix / "bin/braid-run")
    assert_all_pairs_passed(launch(host, mpi, [TWO_HOSTS, "./link", *mpi.launch_line(MIB)[1:]]))
    assert host.traffic()["bytes_received"] // MIB == 12


def test_settings_reach_every_node_beside_the_users_own(host, mpi, namespaces_work):
    own = "-genv MINE 1" if mpi.name.startswith("MPICH") else "-x MINE=1"
    result = launch(host, mpi, [TWO_HOSTS, BRAID_RUN, "--faults", "drop=1%,seed=3", "--", "mpirun",
                                "-np", 3, *own.split(), *SHOW], FI_BRAID_TIMEOUT="30 seconds")
    assert sorted(result.check().stdout.splitlines()) == [
        f"{name}|drop=1%,seed=3|30 seconds|1" for name in ("first", "first", "second")]


@pytest.mark.parametrize("where", ["variable", "option", "file"])
def test_users_env_list_is_extended_and_wins(host, open_mpi_4, namespaces_work, where):
    own = "MINE=1;FI_BRAID_TIMEOUT=5"
    (host.directory / ".openmpi").mkdir()
    (host.directory / ".openmpi/mca-params.conf").write_text(f"mca_base_env_list = {own}\n")
    settings = {"variable": {"OMPI_MCA_mca_base_env_list": own}, "file": {"HOME": host.directory}}
    options = ["--mca", "mca_base_env_list", own] if where == "option" else []
    result = launch(host, open_mpi_4, [TWO_HOSTS, BRAID_RUN, "mpirun", "-np", 3, *options, *SHOW],
                    FI_BRAID_FAULTS="drop=1%", FI_BRAID_TIMEOUT=7, **settings.get(where, {}))
    assert "second|drop=1%|5|1\n" in result.check().stdout


def test_job_that_cannot_use_braid_fails(host, mpi):
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    # A launcher can lose what the ranks wrote just before they aborted, so that goes to a file.
    result = launch(host, mpi, [BRAID_RUN, "mpirun", "-np", RANKS, "sh", "-c",
                                "exec ./app 1 2>> errors"], FI_BRAID_DEVICE="soft:absent")
    assert result.status and "heard" not in result.stdout, result
    assert "absent" in (host.directory / "errors").read_text()


@pytest.mark.parametrize("name", ["open_mpi_4", "open_mpi_5"])
@pytest.mark.parametrize("setting", [{}, {"FI_BRAID_BUFFERED_SENDS": 0}], ids=["unset", "off"])
def test_open_mpi_has_buffered_sends_unless_the_user_says_no(host, request, name, setting):
    mpi = request.getfixturevalue(name)
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    result = launch(host, mpi, [BRAID_RUN, "mpirun", "-np", RANKS, "./app", MIB],
                    FI_LOG_LEVEL="info", FI_LOG_PROV="braid", **setting)
    assert_all_pairs_passed(result)
    assert ("are buffered" in result.stderr) == (not setting)


@pytest.mark.parametrize("name", ["open_mpi_4", "open_mpi_5"])
@pytest.mark.parametrize("by_option", [True, False], ids=["option", "variable"])
def test_user_can_choose_another_network_but_not_unawares(host, request, name, by_option):
    mpi = request.getfixturevalue(name)
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    options = "--mca pml ob1 --mca btl self,tcp".split() if by_option else []
    variables = {} if by_option else {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,tcp"}
    result = launch(host, mpi, [BRAID_RUN, "mpirun", "-np", RANKS, *options, "./app", MIB],
                    OMPI_MCA_btl_tcp_if_include="lo", **variables)
    assert_all_pairs_passed(result)
    assert not host.traffic()["bytes_received"]
    assert by_option or "keeping your OMPI_MCA_btl=self,tcp" in result.stderr


@pytest.mark.parametrize("command", ["srun --export=NONE", "srun --export PATH",
                                     "sbatch --export=NONE"])
def test_option_that_withholds_the_settings_draws_a_warning(host, command):
    assert "may withhold" in braid_run(host, "--print", *command.split()).check().stderr
    assert braid_run(host, "--print", "srun", "--export=ALL,A=1").check().stderr == ""


@pytest.mark.parametrize("name", ["SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV", "SBATCH_EXPORT"])
def test_slurms_list_of_exports_is_extended(host, name):
    exported = braid_run(host, "printenv", name, **{name: "MINE"}).check().stdout
    assert {"MINE", "FI_PROVIDER", "OMPI_MCA_pml"} <= set(exported.strip().split(","))


@pytest.mark.parametrize("hooks, pml", [("demo", "cm"), ("^demo", "cm"), ("^braid", "ob1")])
def test_cm_is_never_chosen_without_the_component(host, hooks, pml):
    printed = braid_run(host, "--print", "mpirun", OMPI_MCA_hook=hooks).check()
    assert f"OMPI_MCA_pml='{pml}'" in printed.stdout
    assert ("without Braid's component" in printed.stderr) == (pml == "ob1")
    assert ("OMPI_MCA_hook='demo,braid'" in printed.stdout) == (hooks == "demo")


def test_only_the_values_of_mca_options_are_extended(host):
    words = ["hook", "a", "mca_base_env_list", "b", "--mca", "hook", "c"]
    assert braid_run(host, "echo", *words).check().stdout.split() == [*words[:-1], "braid,c"]


def test_overriding_the_users_own_file_draws_a_warning(host):
    (host.directory / ".openmpi").mkdir()
    (host.directory / ".openmpi/mca-params.conf").write_text("btl = self,tcp\n")
    result = braid_run(host, "--print", "mpirun", HOME=str(host.directory)).check()
    assert re.findall(r"overriding (\w+)", result.stderr) == ["btl"]


def test_job_fails_on_a_node_that_lacks_the_component(host, open_mpi_5):
    build_app(host.directory, "all_pairs.c", *open_mpi_5.enter, "mpicc")
    script = "rm braid/lib/braid/openmpi-*/*.so && mpirun -np 1 ./app 1"
    result = launch(host, open_mpi_5, [BRAID_RUN, "sh", "-c", script])
    # Open MPI can lose the message that names the component, as the job aborts.
    assert result.status and "An error occurred in MPI_Init" in result.stderr, result


def test_component_refuses_another_release(host, open_mpi_4, open_mpi_5):
    build_app(host.directory, "all_pairs.c", *open_mpi_5.enter, "mpicc")
    shutil.copy(next(open_mpi_4.prefix.glob("lib/braid/*/mca_*.so")), host.directory / "other.so")
    script = "cp other.so braid/lib/braid/openmpi-*/*.so && mpirun -np 1 ./app 1"
    result = launch(host, open_mpi_5, [BRAID_RUN, "sh", "-c", script])
    assert result.status and "but braid-run chose for 4.1" in result.stderr, result


def test_signal_reaches_the_ranks_and_their_status_comes_back(host, open_mpi_4):
    script = "trap 'exit 7' USR1; touch ready; while :; do sleep 0.1; done"
    job = start_job(host, open_mpi_4, [BRAID_RUN, "mpirun", "-np", 1, "sh", "-c", script])
    while not (host.directory / "ready").exists():
        assert not job.ended(within=POLL_SECONDS), job.wait()
    os.kill(job.pid, signal.SIGUSR1)
    assert job.wait().status == 7


def test_command_keeps_its_arguments_and_its_fatal_signal(host):
    words = ["--print", "a b", "", "$HOME", "--"]
    result = braid_run(host, "sh", "-c", 'printf "%s|" "$@"; kill $$', "sh", *words)
    assert (result.status, result.stdout) == (-signal.SIGTERM, "|".join([*words, ""]))


def test_printed_environment_is_what_a_command_gets(host):
    awkward = {"FI_BRAID_PCAP": "it's $(a) \"b\"\n"}
    printed = braid_run(host, "--print", **awkward).check().stdout
    show = ["python3", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    given = json.loads(braid_run(host, *show, **awkward).check().stdout)
    sourced = json.loads(host.run("sh", "-c", printed + 'exec "$@"', "sh", *show,
                                  env={**UNSET, **LAUNCHER_SETTINGS}).check().stdout)
    ours = [name for name in given if name.startswith(("FI_", "OMPI_", "MPIR_"))]
    assert {"FI_PROVIDER", "OMPI_MCA_pml", "MPIR_CVAR_CH4_NETMOD", *awkward} <= set(ours)
    assert [name for name in ours if sourced.get(name) != given[name]] == []


@pytest.mark.parametrize("arguments, status, message", [
    ([], 2, "name a command"),
    (["--fault-rate", "true"], 2, "unknown option"),
    (["--faults", "drop=lots", "true"], 2, "lots"),
    (["--switch", "no-port", "true"], 2, "no-port"),
    (["./absent"], 127, "cannot run ./absent"),
    (["/dev/null"], 126, "cannot run /dev/null"),
])
def test_bad_command_line_is_refused(host, arguments, status, message):
    result = braid_run(host, *arguments)
    assert result.status == status and message in result.stderr, result


def test_missing_provider_is_refused(host):
    (host.directory / "bin").mkdir()
    program = shutil.copy(build.installed() / "bin/braid-run", host.directory / "bin")
    result = host.run(program, "true", env=UNSET)
    assert result.status == 125 and "cannot find libbraid-fi.so" in result.stderr, result


def describe_mpi(directory, launcher, info_program, text):
    """Returns a PATH whose MPI describes itself by the text, and whose launcher only succeeds."""
    (directory / launcher).write_text("#!/bin/sh\n")
    (directory / info_program).write_text(f"#!/bin/sh\ncat << END\n{text}\nEND\n")
    for name in launcher, info_program:
        (directory / name).chmod(0o755)
    (directory / "mpiexec").symlink_to(launcher)
    return f"{directory}:{os.environ['PATH']}"


@pytest.mark.parametrize("launcher, info_program, text, reason", [
    ("mpiexec.hydra", "mpichversion", "MPICH Version: 4.0.2\nMPICH Device: ch4:ucx",
     "MPICH 4.0.2, which cannot use Braid: it was built without the ch4:ofi"),
    ("orterun", "ompi_info", "Open MPI v4.0.3\nmca:btl:ofi:version", "4.0.3.*too old"),
    ("mpirun", "ompi_info", "Open MPI v5.0.1\nmca:btl:tcp:version", "5.0.1.*without libfabric"),
], ids=["ucx", "old", "no-ofi"])
def test_mpi_that_cannot_use_libfabric_is_refused(host, launcher, info_program, text, reason):
    path = describe_mpi(host.directory, launcher, info_program, text)
    result = braid_run(host, "mpiexec", "./app", PATH=path)
    assert result.status == 125 and re.search(reason, result.stderr), result
    braid_run(host, "true", PATH=path).check()


@pytest.mark.parametrize("version, has_component, advice", [
    ("4.1.4", True, "MPI_THREAD_MULTIPLE, Open MPI 4.1.4 refuses a window"),
    ("4.1.6", True, None),
    ("5.0.7", True, "Open MPI 5.0.7 .* ULFM"),
    ("5.0.7", False, "no component for Open MPI 5.0.7.*MPI_Bsend_init.*with-devel-headers"),
])
def test_doctor_names_each_releases_limits(host, version, has_component, advice):
    (host.directory / "bin").mkdir()
    doctor = shutil.copy(build.installed() / "bin/braidctl", host.directory / "bin")
    if has_component:
        (host.directory / f"lib/braid/openmpi-{version}").mkdir(parents=True)
        (host.directory / f"lib/braid/openmpi-{version}/mca_hook_braid.so").touch()
    path = describe_mpi(host.directory, "mpirun", "ompi_info", f"Open MPI v{version}")
    output = host.run(doctor, "doctor", env={"PATH": path}).check().stdout
    assert re.search(advice, output, re.DOTALL) if advice else version not in output, output


def test_switch_option_offloads_collectives(host, start_switch):
    host.run("mpicc", "-o", "app", build.ROOT / "examples/allreduce.c").check()
    result = braid_run(host, "--switch", start_switch().address, "mpirun", "-np", 2, "./app")
    assert printed_counters(result.check().stderr)["collectives_offloaded"] == 4


def test_switch_option_is_refused_for_another_mpi(host, mpich_prefix):
    result = braid_run(host, "--switch", "127.0.0.1:4792", mpich_prefix / "bin/mpiexec", "true")
    assert result.status == 125 and "was built for this MPI" in result.stderr, result


@pytest.fixture
def with_slurm(namespaces_work):
    if os.getuid():
        skips.missing("Slurm's daemons need root")
    return [TWO_HOSTS, SOURCES / "with-slurm"]


@pytest.mark.parametrize("name, interface, exported", [("open_mpi_4", "pmix", "NONE"),
                                                       ("mpich", "pmi2", "LD_LIBRARY_PATH")])
def test_srun_uses_braid_whatever_sbatch_exports(host, request, with_slurm, name, interface,
                                                 exported):
    mpi = request.getfixturevalue(name)
    build_app(host.directory, "all_pairs.c", *mpi.enter, "mpicc")
    line = [*with_slurm, BRAID_RUN, "srun", f"--mpi={interface}", "-n", RANKS, "./app", MIB,
            ROUNDS]
    assert_all_pairs_passed(launch(host, mpi, line, FI_BRAID_SHM="", SLURM_EXPORT_ENV=exported))
    assert_local_pairs_shared_memory(host.traffic())


# The pause is twice the timeout, so the job would fail if the pause counted as a peer's silence.
SUSPEND = f"""
    mkfifo output
    {BRAID_RUN} srun -n {RANKS} ./app > output &
    exec < output
    read -r busy
    scontrol suspend 1
    until [ "$(ps -C app -o state= | grep -c T)" = {RANKS} ]; do sleep 0.1; done
    sleep 10
    scontrol resume 1
    touch stop
    cat
    wait $!
"""


def test_job_survives_scontrol_suspend(host, open_mpi_4, with_slurm):
    build_app(host.directory, "until_told.c", "mpicc")
    result = launch(host, open_mpi_4, [*with_slurm, "sh", "-ec", SUSPEND], FI_BRAID_SHM="",
                    FI_BRAID_TIMEOUT="5s")
    assert result.check().stdout == "exact\n"
    assert host.traffic()["bytes_received"] > 0 and host.traffic()["shm_bytes_received"] > 0
