# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The manual's links lead somewhere, and the README's index lists every page."""

import re

import pytest

from harness import build

README = build.ROOT / "README.md"
PAGES = sorted((build.ROOT / "Documentation").rglob("*.md"))


def links(page):
    """Yields (file, anchor) for each link that stays inside the project."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)}


@pytest.mark.parametrize("page", [README, build.ROOT / "CHANGELOG.md", *PAGES],
                         ids=lambda page: page.name)
def test_links_resolve(page):
    assert [f"{file}#{anchor}" for file, anchor in links(page)
            if not file.exists() or anchor and anchor not in anchors(file)] == []


def test_readme_lists_every_page():
    assert set(PAGES) <= {file for file, _ in links(README)}
