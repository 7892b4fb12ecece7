"""Extract the commands, code blocks and links from the README and the docs."""

import re
import shlex
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    "CHANGELOG.md",
    *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]


@cache
def _parse_blocks(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text(encoding="utf-8"))


def _list_inline_tokens(page, *token_types):
    return [
        token
        for block in _parse_blocks(page)
        for token in block.children or ()
        if token.type in token_types
    ]


def list_code_blocks(page, *languages):
    """Return `(code, file name)` for each fenced code block.

    Args:
        page: The path of a Markdown file, relative to `ROOT`.
        languages: The accepted info strings, such as "python".

    Returns:
        The pairs in page order. The file name is the one at the end of the preceding paragraph,
        or None.
    """
    code_blocks, preceding_text = [], ""
    for block in _parse_blocks(page):
        if block.type == "inline":
            preceding_text = block.content
        elif block.type == "fence" and block.info in languages:
            file_name_match = re.search(r"`([\w/]+\.(?:py|yaml))`:$", preceding_text)
            code_blocks.append((block.content, file_name_match and file_name_match[1]))
    return code_blocks


def list_commands(page):
    """Return the argument list of each command in the page's shell blocks."""
    text = "".join(code for code, _ in list_code_blocks(page, "sh", "bash")).replace("\\\n", " ")
    return [
        arguments for line in text.splitlines() if (arguments := shlex.split(line, comments=True))
    ]


def list_code_spans(page):
    """Return the inline code in the page's paragraphs and tables."""
    return [token.content for token in _list_inline_tokens(page, "code_inline")]


def list_links(page):
    """Return the targets of the page's links and images."""
    return [
        token.attrGet("href") or token.attrGet("src")
        for token in _list_inline_tokens(page, "link_open", "image")
    ]


def list_anchors(page):
    """Return the URL fragments that GitHub generates for the page's headings."""
    blocks = _parse_blocks(page)
    titles = (
        blocks[index + 1].content
        for index, block in enumerate(blocks)
        if block.type == "heading_open"
    )
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
