"""Parsing of a Telegram message's formatting, mentions, quotes and service fields."""

import pytest
from aiogram.types import Message

from adapters.telegram import inbound
from tests.fakes.telegram import BOT, FakeTelegram, count_utf16_units

BOT_IDENTITY = inbound.BotIdentity(BOT["id"], BOT["username"])
ANA = {"id": 1001, "is_bot": False, "first_name": "Ana"}


def make_entities(text, *styles):
    """Return entities for `text`. Each style is (type, covered substring[, extra fields])."""
    return [
        {
            "type": kind,
            "offset": count_utf16_units(text[: text.index(part)]),
            "length": count_utf16_units(part),
        }
        | (fields[0] if fields else {})
        for kind, part, *fields in styles
    ]


def parse_message(chat=None, **fields):
    return inbound.parse_update(
        {"message": FakeTelegram().build_message(ANA, chat, **fields)}, BOT_IDENTITY
    )


def test_formatting_and_a_quoted_table_row_become_markdown():
    text = "🎉 Deploy to prod staging with make all"
    entities = make_entities(text, ("strikethrough", "prod "), ("code", "make all"))
    cells = ["quince", ["costs ", {"type": "bold", "text": "3"}]]
    quote = {"text": "", "position": 9, "is_manual": True, "rich_texts": cells}
    table = FakeTelegram().build_message(BOT, ANA["id"], rich_message={"blocks": []})
    fields = {"text": text, "entities": entities, "reply_to_message": table, "quote": quote}
    Message.model_validate(FakeTelegram().build_message(ANA, **fields))
    incoming = parse_message(**fields)
    assert incoming.text == "🎉 Deploy to ~~prod~~ staging with `make all`"
    assert [each.text for each in incoming.quotes] == ["quince\ncosts **3**"]


@pytest.mark.parametrize(
    ("text", "styles", "expected"),
    [
        ("a b c", [("italic", "b"), ("bold", "a b c")], "**a *b* c**"),
        ("a\n\nb", [("bold", "a\n\nb")], "**a**\n\n**b**"),
        ("a b", [("underline", "a"), ("spoiler", "b")], "<u>a</u> ||b||"),
        ("run `x` 2*3", [("code", "`x`")], "run `` `x` `` 2*3"),
        (
            "see ls\npwd ok",
            [("pre", "ls\npwd", {"language": "sh"})],
            "see \n```sh\nls\npwd\n```\n ok",
        ),
        ("see\nls\npwd", [("code", "ls\npwd")], "see\n```\nls\npwd\n```"),
        ("a\nb\nc", [("bold", "a\nb"), ("blockquote", "a\nb")], "> **a**\n> **b**\n\nc"),
        ("a b c", [("bold", "a b"), ("italic", "b c")], "**a *b*** c"),
        ("a b", [("future_style", "a")], "a b"),
        ("/get a_b.txt", [("code", "/get a_b.txt")], "/get a_b.txt"),
        ("/get a_b.txt", [("code", "a_b.txt")], "/get a_b.txt"),
        ("/now prod dev", [("strikethrough", "prod"), ("bold", "dev")], "/now ~~prod~~ **dev**"),
    ],
)
def test_entities_become_markdown(text, styles, expected):
    entities = make_entities(text, *styles)
    assert parse_message(text=text, entities=entities).text == expected
    assert parse_message(caption=text, caption_entities=entities).text == expected


def test_a_mention_by_display_name_addresses_only_that_user():
    for name, user in (("Ana", ANA), ("Bridge", BOT)):
        text = f"{name} are you there"
        entities = make_entities(text, ("text_mention", name, {"user": user}))
        incoming = parse_message(-100, text=text, entities=entities)
        assert (incoming.text, incoming.addressed) == (text, user is BOT)
    entities = make_entities("Bridge /new", ("text_mention", "Bridge", {"user": BOT}))
    assert parse_message(-100, text="Bridge /new", entities=entities).text == "/new"


def test_service_messages_of_any_kind_are_ignored():
    for field in ("paid_messages_waived", "ton_wallet_transfer", "added_in_a_later_release"):
        assert parse_message(**{field: {}}) is None


def test_a_round_video_is_a_voice_attachment():
    video = FakeTelegram().add_file(b"spoken words", length=240, duration=2)
    [attachment] = parse_message(video_note=video).attachments
    assert (attachment.kind, attachment.mime) == ("voice", "video/mp4")
