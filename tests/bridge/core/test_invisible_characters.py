"""Invisible characters: preserved where a script or an emoji needs them, otherwise escaped."""

import pytest

from bridge.markup import escape_markdown, format_code, format_code_block
from tests.bridge.core.support import start_background_task
from tests.fakes.model import ToolCall, make_bash_call

PERSIAN = "می\u200cخواهم"
WARNING = "\u26a0\ufe0f"
PROSE = f"{WARNING} {PERSIAN}"
HIDDEN, HIDDEN_ESCAPED = "\u202e\U000e0041", "<U+202E><U+E0041>"


async def test_cards_preserve_prose_and_escape_commands_and_paths(harness, ana):
    await start_background_task(harness, ana)
    text, expected = f"{PROSE} x{HIDDEN}", f"{PROSE} x{HIDDEN_ESCAPED}"
    options = [{"label": label, "description": text} for label in (text, "b")]
    question = {"question": text, "header": "h", "multiSelect": False, "options": options}
    harness.model.add_script(
        "a question", ToolCall("AskUserQuestion", questions=[question]), "Done."
    )
    card = await ana.wait_for_card("a question")
    assert card.text.count(expected) == 4
    assert expected in card.buttons
    await ana.decide_card(card, "Skip")

    path = harness.directory / f"{PERSIAN}.txt"
    harness.model.add_script(
        "a diff", ToolCall("Write", file_path=str(path), content=text), "Done."
    )
    card = await ana.wait_for_card("a diff")
    assert f"+{expected}" in card.text
    assert str(path).replace("\u200c", "<U+200C>") in card.text
    await ana.decide_card(card, "Deny")

    harness.model.add_script(
        "a command", make_bash_call(f"touch /{PERSIAN}{WARNING}", text), "Done."
    )
    card = await ana.wait_for_card("a command")
    assert card.get_styled_texts("pre") == ["touch /می<U+200C>خواهم\u26a0<U+FE0F>"]
    assert expected in card.text
    await ana.decide_card(card, "Deny")

    def write_plan(request):
        plan_path = next(word for word in request.text.split() if "/.claude/plans/" in word)
        return ToolCall("Write", file_path=plan_path.strip(".`\\n"), content=f"{text} 10\u00a0MB")

    await ana.send_and_wait("/mode plan")
    load_tool = ToolCall("ToolSearch", query="select:ExitPlanMode")
    harness.model.add_script("a plan", write_plan, load_tool, ToolCall("ExitPlanMode"), "Done.")
    assert f"{expected} 10\u00a0MB" in (await ana.wait_for_card("a plan")).text


@pytest.mark.parametrize(
    "text",
    [
        PROSE,
        "👩\u200d💻 ❤\ufe0f\u200d🔥 🏳\ufe0f\u200d🌈 1\ufe0f\u20e3",
        "🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f",
        "क्\u200dष അവന്\u200d ภาษา\u200bไทย 葛\U000e0100城",
        "שלום\u200f! \u0600١٢",
    ],
)
def test_orthographic_characters_are_preserved(text):
    assert escape_markdown(text) == text
    assert text in format_code_block(f"+{text}", "diff")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ad\u200cmin", "ad<U+200C>min"),
        ("a\ufe0f", "a<U+FE0F>"),
        ("é\u200dx", "é<U+200D>x"),
        ("😀\ufe0f\ufe01\U000e0100", "😀\ufe0f<U+FE01><U+E0100>"),
        ("ی\u200c\u200d\u200cخ", "ی\u200c<U+200D><U+200C>خ"),
        ("🏴\U000e0072\U000e006d\U000e007f", "🏴<U+E0072><U+E006D><U+E007F>"),
        ("ש\u202eל\u2066", "ש<U+202E>ל<U+2066>"),
        ("1\u200f-2", "1<U+200F>-2"),
        ("echo é\u00a0#; rm x", "echo é<U+00A0>#; rm x"),
    ],
)
def test_characters_that_can_hide_text_are_escaped_in_a_diff(text, expected):
    assert format_code_block(text, "diff") == f"```diff\n{expected}\n```"


def test_inline_code_and_shell_blocks_escape_every_invisible_character():
    assert "<U+200C>" in format_code(PERSIAN)
    assert "<U+200C>" in format_code_block(PERSIAN, "bash")
