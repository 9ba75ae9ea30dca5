"""The links in the Markdown pages."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("sgl-kernel/*.md")]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    parts = (part for token in tokens(page) for part in token.children or ())
    return [link for part in parts if (link := part.attrGet("href") or part.attrGet("src"))]


def anchors(page):
    """As GitHub makes them from the headings."""
    found = tokens(page)
    titles = (found[at + 1] for at, token in enumerate(found) if token.type == "heading_open")
    texts = ("".join(part.content for part in title.children) for title in titles)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in texts}


def broken_links(page):
    for link in links(page):
        scheme, _, path, _, anchor = urlsplit(link)
        target = page.parent / unquote(path) if path else page
        if not scheme and not (target.exists() and (not anchor or anchor in anchors(target))):
            yield link


def test_every_relative_link_resolves():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_a_missing_page_or_anchor_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# The `a-b` c?\n\n[1](a.md#the-a-b-c) [2](#the) ![3](b.png) `[4](c.md)`\n")
    assert list(broken_links(page)) == ["#the", "b.png"]


def test_the_readme_lists_every_page():
    pages = {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")}
    assert pages - set(links(ROOT / "README.md")) == set()
