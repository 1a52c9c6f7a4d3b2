"""Every relative link in the README and the docs leads to a file, and to a heading if it names one."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.shared import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    addresses = (urlsplit(child.attrs.get("href") or child.attrs.get("src") or "") for child in inline)
    for address in addresses:
        if not address.scheme and (address.path or address.fragment):
            yield (page.parent / unquote(address.path) if address.path else page).resolve(), unquote(address.fragment)


def anchors(page):
    """The names that GitHub gives the page's headings."""
    parsed, seen = tokens(page), Counter()
    for at, token in enumerate(parsed):
        if token.type == "heading_open":
            text = "".join(child.content for child in parsed[at + 1].children)
            name = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            yield f"{name}-{seen[name]}" if seen[name] else name
            seen[name] += 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_pages_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(PAGES[0])}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []
