import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from adapters.markup import markdown, rich
from bridge.core import outbound
from config.address import Address
from tests.fakes.telegram import Rejected, SentMessage, check_blocks, check_text, extract_rich_text

TABLE = "| Name | Size |\n|---|--:|\n| **a** | 1 |\n| `b_c` | 22 |"
WIDE_TABLE = (
    "| Tool | What it is for |\n|---|---|\n| [uv](https://uv.example) | Installs Python things |"
)
WORD = "\ue000"  # placeholder: each occurrence is replaced with a unique token

markup_tokens = st.sampled_from(
    [
        *("*", "**", "_", "__", "~~", "`", "``", "\\", "[", "]", "](", "![", "(", ")", "<", ">"),
        *("|", '"', "&", "#", " ", "  ", "\t", "\n", "\n\n", "\r", "\n- ", "\n1. ", "\n> ", "\n# "),
        *("\n    ", "\n```\n", "\n```py\n", "\n~~~", "\n---\n", "\n|-|-|\n", "]: ", "<b>", "&lt;"),
        *("https://a.example/", "javascript:", "😀", "👩‍👩‍👧", "🇩🇪", "é", "\u00a0", "\u2028"),
    ]
)
random_markup = st.lists(markup_tokens | st.just(f" {WORD} ") | st.just(WORD), max_size=30).map(
    "".join
)
wrappers = ["**{}**", "_{}_", "~~{}~~", "`{}`", "[{}](https://a.example/)", f"![{{}}]({WORD})"]
inline = st.recursive(
    st.sampled_from([WORD, f"{WORD} 😀", "", f'[](<{WORD}> "{WORD}")']),
    lambda inner: (
        st.builds(str.format, st.sampled_from(wrappers), inner)
        | st.lists(inner, min_size=2, max_size=3).map(" ".join)
    ),
    max_leaves=4,
)


@st.composite
def generate_table(draw):
    columns = draw(st.sampled_from([1, 2, 3, 21]))
    rows = draw(st.lists(st.lists(inline, max_size=3), min_size=1, max_size=4))
    rows[0] = (rows[0] + [WORD] * columns)[:columns]
    rows[1:] *= draw(st.sampled_from([1, 1, 40]))
    rows.insert(1, ["-"] * columns)
    return "\n".join(f"|{'|'.join(row)}|" for row in rows)


def nest_block(text, prefix):
    indent = prefix if prefix == "> " else " " * len(prefix)
    return prefix + text.replace("\n", "\n" + indent)


blocks = st.recursive(
    random_markup | inline | generate_table() | random_markup.map("```sh\n{}\n```".format),
    lambda inner: (
        st.builds(nest_block, inner, st.sampled_from(["> ", "- ", "7. "]))
        | st.lists(inner, min_size=2, max_size=3).map("\n\n".join)
    ),
    max_leaves=4,
)
documents = st.builds(
    lambda padding, text, repeat_count: "." * padding + "\n\n" + (text * repeat_count)[:6000],
    st.sampled_from([0, 4000, 4085]),  # puts a message boundary inside the markup
    blocks,
    st.sampled_from([1, 1, 25]),
)


def render_valid_messages(text):
    messages = rich.build_messages(markdown.render_markdown(text, block_autolinks=True))
    for message in messages:
        assert message["text"].strip()
        check_text(message["text"], message["entities"])
        if message["blocks"]:
            check_blocks(message["blocks"])
    return messages


@settings(max_examples=100)
@given(documents)
@example("> " * 150 + WORD)
@example("- " * 40 + WORD)
@example("![" * 30 + WORD + f"]({WORD})" * 30)
@example("![" * 3000 + f"[{WORD}]({WORD})")
@example("|a" * 190 + "|\n" + "|-" * 190 + "|\n" + f"{WORD}\n" * 500)
@example("*a **" * 80 + WORD + "** b*" * 80)
@example("|a|\n|-|\n" + f"|{WORD}|\n" * 700)
def test_any_markdown_renders_to_valid_messages_without_losing_words(document):
    numbers = iter(range(10**6))
    document = re.sub(WORD, lambda _: f"Q{next(numbers)}Z", document)
    messages = render_valid_messages(document)
    plain = "".join(message["text"] for message in messages)
    plain += json.dumps([message["entities"] for message in messages])  # URLs and languages
    rich_text = "".join(
        extract_rich_text(message["blocks"] or message["text"]) for message in messages
    )
    rich_text = rich_text.replace("\n", "") + json.dumps(
        [m["blocks"] or m["entities"] for m in messages]
    )
    for rendered in (plain, rich_text):
        assert set(re.findall(r"Q\d+Z", document)) <= set(re.findall(r"Q\d+Z", rendered))


@settings(max_examples=30)
@given(st.text(min_size=1, max_size=40), st.sampled_from([1, 300]))
def test_any_text_is_valid_and_a_code_block_preserves_every_character(piece, repeat_count):
    render_valid_messages(piece * repeat_count)
    code = re.sub("[\r\0`]", "", piece) * repeat_count
    rendered_code = "".join(
        message["text"] for message in render_valid_messages(f"```\n{code}\n```")
    )
    assert rendered_code == code or not code.strip()


def test_without_rich_messages_a_table_is_a_grid_or_a_record_for_each_row():
    [grid], [records] = render_valid_messages(TABLE), render_valid_messages(WIDE_TABLE)
    assert grid["text"] == "Name  Size\n────  ────\na     1\nb_c   22"
    assert [entity["type"] for entity in grid["entities"]] == ["pre"]
    assert records["text"] == "Tool: uv\nWhat it is for: Installs Python things"


def test_a_table_over_several_messages_has_its_header_in_each():
    row = "| a cell that is far too wide for a phone | 1 |\n"
    tables = [
        message["blocks"] for message in render_valid_messages("| A | B |\n|-|-|\n" + row * 100)
    ]
    assert len(tables) > 1
    assert all(extract_rich_text(table).startswith("A | B\n") for table in tables)
    assert sum(len(table["cells"]) - 1 for [table] in tables) == 100


@pytest.mark.parametrize(
    ("source", "expected_code"),
    [
        ("Send /logout. Or (/stop@pocket_bot)", ["/logout", "/stop@pocket_bot"]),
        ("**setup.py**, src/__init__.py:3 and user.id", ["setup.py", "src/__init__.py", "user.id"]),
        ("@types/node, #include and $HOME", ["@types/node", "#include", "$HOME"]),
        ("请看README.md和/help", ["README.md", "/help"]),
        ("[guide](docs/guide.md) ~~old.py~~", ["docs/guide.md", "~~old.py~~"]),
        ("https://a.example/x.py?a=/b www.a.example github.com/a/b.py a@b.com", []),
        ("and/or, e.g. 3.14, #12, $5, /usr/bin, Node.js, [setup.py](https://a.example)", []),
    ],
)
def test_words_that_telegram_would_link_become_code(source, expected_code):
    [message] = markdown.render_markdown(source, block_autolinks=True).split_messages()
    check_text(message["text"], message["entities"])
    assert SentMessage(1, 1, None, "sendMessage", message).get_styled_texts("code") == expected_code


def test_a_long_header_is_not_repeated_for_every_row():
    text = f"|{'heading ' * 500}|\n|-|\n" + "|x|\n" * 1000
    assert sum(len(message["text"]) for message in render_valid_messages(text)) <= len(text)


async def test_replies_are_delivered_intact_and_only_their_commands_become_code(harness, ana):
    async def deliver_reply(text):
        harness.model.add_script("say it", text)
        message_count = len(ana.messages)
        await ana.send_and_wait("say it")
        await harness.wait_until_idle()
        return ana.messages[message_count:]

    line = "".join(f"{number:05}," for number in range(1500))
    parts = await deliver_reply(f"```json\n{line}\n```")
    assert "".join(code for part in parts for code in part.get_styled_texts("pre")) == line
    assert [part.entities[0]["language"] for part in parts] == ["json"] * 3
    assert [part.silent for part in parts] == [False, True, True]

    emoji = "a" + "😀" * 4997 + "👩‍👩‍👧"
    assert "".join(part.text for part in await deliver_reply(emoji)) == emoji

    [mixed] = await deliver_reply(
        "a < b && c_d_e\n\n- one\n  - **two**\n\n> [see](https://a.example/x)"
    )
    assert mixed.text == "a < b && c_d_e\n\n• one\n    ◦ two\n\nsee"
    assert mixed.get_styled_texts("text_link") == mixed.get_styled_texts("blockquote") == ["see"]
    assert mixed.fields["link_preview_options"] == {"is_disabled": True}

    code = r"2*3*4 in pkg/__init__.py, src/**/*.ts and lib/**/*.js, \\nas\share\_old"
    [prose] = await deliver_reply(f"{code} is *really* **fine**\n\n**注意：**这会删除文件")
    assert prose.text == f"{code} is really fine\n\n注意：这会删除文件"
    assert prose.get_styled_texts("italic") == ["really"]
    assert prose.get_styled_texts("bold") == ["fine", "注意："]

    harness.telegram.inject_faults("sendMessage", Rejected("can't parse entities"))
    [plain] = await deliver_reply("**Read** [this](https://a.example/x)")
    assert (plain.text, plain.entities) == ("Read this\nhttps://a.example/x", [])

    [answer] = await deliver_reply("Edit setup.py, add @types, then send /logout.")
    assert answer.get_styled_texts("code") == ["setup.py", "@types", "/logout"]
    help_message = await ana.send_and_wait("/help")
    assert "/logout" in help_message.text
    assert not any("/logout" in code for code in help_message.get_styled_texts("code"))


async def deliver_markdown(harness, text):
    """Enqueue `text` as Claude's reply to the owner, and return the delivered message."""
    address = Address("telegram", str(harness.owner.id))
    outbound.enqueue_message(harness.bridge.db, address, text, from_claude=True)
    return await harness.owner.wait_for_message()


async def test_by_default_a_table_is_an_ordinary_message(harness, ana):
    sent = await deliver_markdown(harness, f"{TABLE}\n\n{WIDE_TABLE}\n\n|名前|n|\n|-|-|\n|a|1|")
    assert not harness.telegram.get_calls("sendRichMessage")
    assert sent.get_styled_texts("pre") == [
        "Name  Size\n────  ────\na     1\nb_c   22",
        "名前  n\n────  ─\na     1",
    ]
    assert "Tool: uv\nWhat it is for: Installs Python things" in sent.text


async def test_with_rich_tables_a_table_is_a_rich_message_if_the_server_has_them(harness):
    await harness.start_bridge(TELEGRAM_RICH_TABLES="true")
    nested = "> ~~***[deep](https://a.example)***~~"
    text = f"Look:\n\n{TABLE}\n\n{nested}\n\n```sh\nls\n```"
    harness.telegram.serialize_message = lambda sent, original=harness.telegram.serialize_message: (
        original(sent)
        | {"reply_to_message": {"rich_message": "aiogram must not get to parse this"}}
    )
    sent = await deliver_markdown(harness, text)
    assert [block["type"] for block in sent.blocks] == ["paragraph", "table", "blockquote", "pre"]
    assert sent.text == "Look:\nName | Size\na | 1\nb_c | 22\ndeep\nls\n"
    assert [cell["align"] for cell in sent.blocks[1]["cells"][1]] == ["left", "right"]

    harness.telegram.inject_faults("sendRichMessage", Rejected("RICH_MESSAGE_INVALID"))
    assert (
        (await deliver_markdown(harness, text)).get_styled_texts("pre")[0].startswith("Name  Size")
    )
    harness.telegram.sendRichMessage = None  # a server without this method
    for _ in range(2):
        assert (await deliver_markdown(harness, text)).method == "sendMessage"
    assert len(harness.telegram.get_calls("sendRichMessage")) == 3
