"""The shared Markdown parser: CommonMark with tables and strikethrough, which drops only markup."""

import re
from collections.abc import Iterator
from functools import cache

from markdown_it import MarkdownIt
from markdown_it.token import Token

from adapters.markup.block_rules import install_block_rules
from adapters.markup.inline_rules import install_inline_rules

MAX_DEPTH = 24  # markdown-it drops content beyond its `maxNesting`
_UNCLOSED_BRACKETS = re.compile(r"(?:\[[^\[\]]{0,200}+){40}")


def parse_markdown(markdown: str, *, images: bool = True) -> list[Token]:
    """Return the tokens of `markdown`. Without `images`, an image is parsed as `!` and a link."""
    markdown = re.sub(r"\r\n?", "\n", markdown)
    disabled_rules = {*_find_costly_rules(markdown), *(() if images else ("image",))}
    tokens = _create_parser(frozenset(disabled_rules)).parse(markdown)
    if all(
        part.level <= MAX_DEPTH for token in tokens for part in (token, *(token.children or ()))
    ):
        return tokens
    return [
        Token("paragraph_open", "p", 1),
        Token("inline", "", 0, children=[Token("text", "", 0, content=markdown)]),
        Token("paragraph_close", "p", -1),
    ]


@cache
def _create_parser(disabled_rules: frozenset[str]) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"maxNesting": MAX_DEPTH + 4})
    install_block_rules(parser)
    install_inline_rules(parser)
    parser.disable(["reference", *disabled_rules])
    parser.parse("text")  # compiles the rules, which is not thread-safe
    return parser


def _find_costly_rules(markdown: str) -> Iterator[str]:
    """Yield the rules that would take seconds on `markdown`. Their syntax then stays text."""
    if _UNCLOSED_BRACKETS.search(markdown):
        yield from ("link", "image")
    blocks = markdown.split("\n\n")
    if any(_estimate_cell_count(block) > len(block) / 2 + 500 for block in blocks):
        yield "table"


def _estimate_cell_count(block: str) -> int:
    """Return an upper bound, which includes the cells that the parser adds to short rows."""
    separators = (line for line in block.split("\n") if not line.strip("|-:> \t"))
    return max((line.count("|") for line in separators), default=0) * block.count("\n")
