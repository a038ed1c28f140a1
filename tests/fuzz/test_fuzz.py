# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""A short, seeded run of each fuzz target. `make fuzz` makes the long ones."""

import pytest

from fuzz import campaign
from harness import build

RUNS = {"wire": 500, "protocol": 500, "device": 500, "vfio": 1000, "switch": 500,
        "settings": 5000}

# A target whose input no longer gets past the first checks would pass for ever.
MIN_COVERAGE = 0.65


def test_every_target_is_run():
    written = {path.name.removesuffix("_fuzz.c")
               for path in build.ROOT.glob("tests/fuzz/*_fuzz.c")}
    assert written == RUNS.keys() == campaign.SUBJECTS.keys()


@pytest.mark.parametrize("target", RUNS)
def test_seeded_run_goes_deep_and_finds_nothing(target, tmp_path):
    program, corpus, profile = build.OUTPUT / "fuzz" / target, tmp_path / "corpus", tmp_path / "raw"
    build.make(f"O={build.OUTPUT}", program).check()
    campaign.seed_corpus(corpus)

    # Compared values include addresses, which would make one run differ from the next.
    build.run(*campaign.command(program, corpus, "-seed=1", "-use_cmp=0", "-reload=0",
                                f"-runs={RUNS[target]}"),
              env={"LLVM_PROFILE_FILE": str(profile)}).check()

    ran, lines = campaign.total(campaign.read_profile(program, profile))
    assert ran / lines > MIN_COVERAGE
