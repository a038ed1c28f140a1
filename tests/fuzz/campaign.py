# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""campaign.py DIRECTORY SECONDS TARGET...: runs built fuzz targets, and prints their coverage.

With zero seconds, it only measures the coverage of the existing corpus.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = ROOT / "tests/fuzz/seeds"
RANDOM_SEEDS = 64

# The files that each target is meant for.
SUBJECTS = {
    "wire": ["nic/transport/*.c", "nic/core/respon*.c", "nic/core/atomic.c",
             "nic/core/wqe_sequence.c"],
    "protocol": ["libbraid/msg/*.c", "libbraid/shm/*.c"],
    "device": ["qemu-device/function.c", "qemu-device/config_space.c",
               "nic/core/verbs_*.c",
               *(f"nic/core/{name}.c" for name in ("admin", "cq", "qp", "rq", "mr", "requester"))],
    "vfio": ["qemu-device/vfio_*.c", "qemu-device/dma.c"],
    "switch": ["collective/*.c"],
    "settings": ["util/parse.c", "util/inet.c", "util/command.c", "nic/link/fault_spec.c",
                 "*/options.c", "libbraid/runtime/settings.c", "libbraid/device/select.c",
                 "libbraid/device/soft_list.c"],
}

# Inputs are sequences of actions, so long ones are wanted from the start.
OPTIONS = ["-max_len=1024", "-len_control=0", "-timeout=60", "-print_final_stats=1"]


def seed_corpus(corpus):
    """Any bytes make a run of mostly valid actions, so random ones are good seeds."""
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in range(RANDOM_SEEDS):
        (corpus / f"seed-{seed}").write_bytes(random.Random(seed).randbytes(16 * (seed + 1)))


def command(program, corpus, *options):
    """New inputs go to the corpus, and one that fails goes beside it."""
    return [program, *OPTIONS, f"-artifact_prefix={corpus}-", *options, corpus,
            *SEEDS.glob(program.name)]


def coverage(program, corpus):
    """Replays a corpus. Returns {file: (lines that ran, lines)} for the target's subjects."""
    with tempfile.TemporaryDirectory() as scratch:
        raw = Path(scratch, "profile")
        subprocess.run(command(program, corpus, "-runs=0"), check=True, capture_output=True,
                       env={**os.environ, "LLVM_PROFILE_FILE": str(raw)})
        return read_profile(program, raw)


def read_profile(program, raw):
    merged = raw.with_suffix(".merged")
    subprocess.run(["llvm-profdata", "merge", "-o", merged, raw], check=True)
    report = subprocess.check_output(["llvm-cov", "export", "-summary-only", program,
                                      f"-instr-profile={merged}"])
    files = {os.path.relpath(file["filename"], ROOT): file["summary"]["lines"]
             for file in json.loads(report)["data"][0]["files"]}
    return {name: (lines["covered"], lines["count"]) for name, lines in files.items()
            if any(fnmatch(name, pattern) for pattern in SUBJECTS[program.name])}


def total(files):
    return tuple(map(sum, zip(*files.values())))


def fuzz(program, corpus, seconds):
    log = program.with_suffix(".log")
    before = os.times()
    with open(log, "w") as output:
        status = subprocess.run(command(program, corpus, f"-max_total_time={seconds}"),
                                stderr=output,
                                env={**os.environ, "LLVM_PROFILE_FILE": os.devnull}).returncode
    after = os.times()
    text = log.read_text(errors="replace")
    if status:
        sys.exit(f"{text[-8000:]}\n{program.name} failed; the whole log is {log}")
    used = (after.children_user + after.children_system -
            before.children_user - before.children_system)
    runs = re.findall(r"number_of_executed_units: (\d+)", text)[-1]
    print(f"{program.name}: {runs} executions in {after.elapsed - before.elapsed:.0f} s, "
          f"with {used:.0f} s of CPU time")


def main(directory, seconds, *targets):
    if not seconds.isdecimal():
        sys.exit(f"FUZZ_TIME={seconds}: not a whole number of seconds")
    for target in targets:
        program, corpus = Path(directory, target).resolve(), Path(directory, "corpus", target)
        seed_corpus(corpus)
        if int(seconds):
            fuzz(program, corpus, seconds)
        files = coverage(program, corpus)
        for name, (ran, lines) in {**files, f"all of {target}'s": total(files)}.items():
            print(f"  {name:32} {ran:5} of {lines:5} lines {ran / lines:7.1%}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
