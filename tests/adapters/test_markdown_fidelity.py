"""Every renderer removes only real markup from a reply, and runs in linear time."""

import cProfile
import html
import io
import pstats
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rich.console import Console

from adapters import terminal
from adapters.markup.markdown import render_markdown
from adapters.slack import blocks
from bridge import markup
from bridge.features.media.text_to_speech import extract_speech_text
from bridge.features.memory.quotes import QuoteFinder
from bridge.web import rendering

# Each letter from A to C is replaced with a generated name.
CODE_TEMPLATES = [
    *("2*3*4", "A*B*C", "2**3**4", "A**2", "(A+B)*(C+1)*(A-1)", "(A)**(B)**(C)", "A[0]*B[1]*C"),
    *("__A__", "A/__B__.py", "A.__B__()", "__A_B__", "A/_B_/C", "A._B_", "A_B_C", "_A_.txt"),
    *("A/**/*.B", "**/*.A", "**/A/**", "*.A", "*.A.*", "*_A*", "A/*", "A/*/B/*", "A_*", ".*A.*"),
    *("count(*)", '"*"', "f(*A, **B)", "/* A */", "f(_)", "sk-****A****", "^~~~~", "长*宽*高"),
    *(r"\\A\B\_C", r"\\A\_B", r"Z:\_A", r"Z:\A\.B", r".\_A", r"A\*.B", r"\d+\.\d+", r"A\\B"),
    *(r"A\.B", r"\(A\)", r"'A\|B'", r"\$A", "A[B](C)", "A[0](B.C)", "[a-z](A|B)", "<A::B>"),
    *("&amp;", "&#39;", "<A@B.example>", "<A>", "A"),
]
STYLES = {"**": "bold", "*": "italic", "_": "italic", "~~": "strikethrough"}
names = st.text("abxy2", max_size=6).map("k{}".format)
code_words = st.builds(
    lambda template, *values: template.translate(dict(zip(b"ABC", values, strict=True))),
    st.sampled_from(CODE_TEMPLATES),
    *[names] * 3,
)
phrases = st.lists(code_words, min_size=1, max_size=4).map(" ".join)
ALL_CODE_WORDS = " ".join(CODE_TEMPLATES).translate(
    str.maketrans({"A": "ka", "B": "kb2", "C": "k"})
)


def render_telegram(markdown):
    return "".join(message["text"] for message in render_markdown(markdown).split_messages())


def render_terminal(markdown, width=3000):
    console = Console(file=io.StringIO(), width=width)
    console.print(terminal._create_renderable(markdown))
    return console.file.getvalue()


def render_dashboard(markdown):
    return html.unescape(re.sub("<[^>]*>", "", str(rendering.render_markdown(markdown))))


def render_slack(markdown):
    return blocks.extract_text(
        [block for message in blocks.render_blocks(markdown) for block in message]
    )


def get_styled_text(markdown):
    page = render_markdown(markdown).to_page()
    return [(span.style.type, page.text[span.start : span.end]) for span in page.spans]


VISUAL_RENDERERS = [render_telegram, render_slack, render_terminal, render_dashboard]


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(["", *STYLES]), phrases), min_size=1, max_size=4))
@example([(marker, ALL_CODE_WORDS) for marker in ("", "**", "_")])
def test_every_renderer_removes_only_real_markup(segments):
    markdown = ", ".join(f"{marker}see {phrase} here{marker}" for marker, phrase in segments)
    expected = ", ".join(f"see {phrase} here" for _, phrase in segments)
    for render_text in [*VISUAL_RENDERERS, extract_speech_text]:
        assert render_text(markdown).strip() == expected
    expected_styles = [(STYLES[mark], f"see {phrase} here") for mark, phrase in segments if mark]
    assert get_styled_text(markdown) == expected_styles


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("*a*, _b_ (*c*) “*d*”—*e*.", [("italic", letter) for letter in "abcde"]),
        ("__two words__ and ~~old~~", [("bold", "two words"), ("strikethrough", "old")]),
        ("***both***", [("italic", "both"), ("bold", "both")]),
        ("**a *b***", [("bold", "a b"), ("italic", "b")]),
        ("_**a**_ **_b_**", [("italic", "a"), ("bold", "a"), ("bold", "b"), ("italic", "b")]),
        ("**a**/**b** *c*/*d*", [("bold", "a"), ("bold", "b"), ("italic", "c"), ("italic", "d")]),
        ("**API**s re**start**", [("bold", "API"), ("bold", "start")]),
        ("**.env** **/tmp** **src/**", [("bold", ".env"), ("bold", "/tmp"), ("bold", "src/")]),
        ("**__init__.py** _Done._", [("bold", "__init__.py"), ("italic", "Done.")]),
        ("请**「确认」**后，**注意：**API", [("bold", "「确认」"), ("bold", "注意：")]),
        ("**스크립트(script)**는 这是*强调*的", [("bold", "스크립트(script)"), ("italic", "强调")]),
    ],
)
def test_ordinary_emphasis_renders(markdown, expected):
    assert get_styled_text(markdown) == expected


def test_an_escape_that_prevents_markup_is_removed():
    assert render_telegram(r"1\. \*a\* b\_c \<d\> \# e") == "1. *a* b_c <d> # e"


@settings(max_examples=100)
@given(phrases | st.text("aZ1 :%`*_[]()<>~|&#\\!.-+=/;", min_size=1).filter(str.strip))
@example(ALL_CODE_WORDS)
@example("Z:_a ._b a*.c a|b &#92; \\")
def test_literal_text_renders_as_itself(line):
    expected = " ".join(line.split())
    assert render_telegram(markup.escape_markdown(line)) == expected
    assert render_telegram(f"**see {markup.escape_markdown(line)} here**") == f"see {expected} here"


def test_forgetting_finds_a_path_in_literal_text():
    note = r"backups go to Z:\old_files\*.zip nightly"
    assert QuoteFinder([note]).find_spans(markup.escape_markdown(note))


@pytest.mark.parametrize("render_text", VISUAL_RENDERERS)
@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        (">= 3.14", ">= 3.14"),
        (">>> import this", ">>> import this"),
        ("* * * * * backup", "* * * * * backup"),
        ("make \\\nall", "make \\"),
        ("- old\n+ new", "+ new"),
        ("+ new\n- old", "- old"),
        ("|a|\n|-|\n|`b|c`|", "`b|c`"),
        ("- " * 40 + "deep", "deep"),
    ],
)
def test_block_syntax_keeps_its_content(render_text, markdown, expected):
    assert expected in render_text(markdown)


def test_list_items_keep_their_numbers():
    markdown = "200. OK\n404. Not Found\n405. Not Allowed"
    assert render_telegram(markdown).split() == markdown.split()
    assert "404 Not Found" in render_terminal(markdown)
    assert '<ol start="404">' in rendering.render_markdown(markdown)
    assert render_telegram("1. a\n1. b\n1. c") == "1. a\n2. b\n3. c"


def test_the_terminal_wraps_a_long_table_cell():
    assert render_terminal(f"|a|b|\n|-|-|\n|{'x' * 90}|y|", width=40).count("x") == 90


def count_calls(function, argument):
    with cProfile.Profile() as profile:
        function(argument)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("render_text", [render_telegram, render_dashboard, extract_speech_text])
@pytest.mark.parametrize(
    "unit",
    [
        "> # a\nb\n",
        "> ```\nb\n",
        "> > a\n> # b\n",
        "- > # a\n  b\n",
        "*a **b ",
        "[a](" * 3,  # linear only beyond the parser's limit on nested parentheses
        "\\_",
        "|-\n",
    ],
)
def test_rendering_work_is_linear(render_text, unit):
    render_text(unit * 2)  # builds the parser, with a text that no cache can answer below
    small_count, large_count = (count_calls(render_text, unit * n) for n in (50, 200))
    assert large_count < 4.5 * small_count
