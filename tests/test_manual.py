"""The manual's links lead somewhere, and every page can be reached."""

import re
from functools import cache

import pytest

from tests.support.running import ROOT

README = ROOT / "README.md"
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("plugins/*/README.md")]


@cache
def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    """Each relative link, as the path and the anchor that it leads to."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r'(?:\]\(|src=")(?![a-z]+:)([^)"\s]+)', text):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@cache
def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("folder", ["docs", "docs/bloblang"])
def test_the_readme_lists_every_page(folder):
    assert set((ROOT / folder).glob("*.md")) - {path for path, _ in links(README)} == set()
