"""An id or a topic is opaque: any text survives the text form and the SQL that splits it."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from config.address import Address
from config.paths import Home
from stores import conversations, forums, inbox, projects, retained_text
from stores.database import Database
from stores.memories import Scope

ID_FRAGMENTS = st.sampled_from([*"a1:%*?[] \né", "%3A", "%25", "[a1]"])
IDS = st.lists(ID_FRAGMENTS, min_size=1, max_size=4).map("".join)
ARBITRARY_IDS = IDS | st.text(st.characters(), min_size=1)


@settings(max_examples=100)
@given(ARBITRARY_IDS, st.just("") | ARBITRARY_IDS)
@example("!room:example.org", "$event:example.org")
@example("\x00", "\ud83d\ude00\u2003")
def test_parse_inverts_str(chat_id, topic_id):
    address = Address("matrix", chat_id, topic_id)
    assert Address.parse(str(address)) == address
    assert str(address).count(":") == (2 if topic_id else 1)


@pytest.mark.parametrize(
    "fields",
    [
        ("telegram", "1001"),
        ("telegram", "-1001234567890", "42"),
        ("slack", "C012AB3CD", "1712345678.000200"),
        ("terminal", "local"),
    ],
)
def test_stored_addresses_are_not_encoded(fields):
    assert str(Address(*fields)) == ":".join(fields)
    assert Address.parse(":".join(fields)) == Address(*fields)


def test_the_default_channel_is_telegram():
    assert Address.parse(" -500:7 ") == Address("telegram", "-500", "7")


@pytest.mark.parametrize("text", ["", "slack", "slack:", "slack::7", "slack:C1:7:8"])
def test_a_malformed_address_is_rejected(text):
    with pytest.raises(ValueError, match="channel:id:topic"):
        Address.parse(text)


@settings(max_examples=15)
@given(st.lists(IDS, min_size=2, max_size=2, unique=True), IDS)
@example(["a", "a:1"], "1")
@example(["*", "a"], ":")
@example(["[a1]", "a"], "%3A")
def test_queries_match_only_their_own_chat(tmp_path_factory, chat_ids, topic_id):
    address, other_address = (Address("matrix", chat_id, topic_id) for chat_id in chat_ids)
    with closing(Database(Home(tmp_path_factory.mktemp("home")))) as db:
        prompt_ids = {}
        for row_address in (address, other_address, other_address.chat):
            conversations.create_conversation(
                db, row_address, "group", "me", Path("/project"), current=True
            )
            columns = {"actor": "Ana", "owner": "me", "data": {"address": asdict(row_address)}}
            prompt_ids[row_address] = inbox.add_prompt(db, "command", None, **columns).id
        topic = forums.Topic(address, Path("/project"), "project")
        forums.add_topic(db, topic)

        assert forums.list_topics(db, address.chat) == [topic]
        assert forums.list_topics(db, other_address.chat) == []
        assert projects.list_current_addresses(db, address.chat, "group") == [address]
        for row_address, prompt_id in prompt_ids.items():
            row_ids = retained_text.list_queue_rows(db, Scope("me", group=row_address))
            assert row_ids["inbox"] == [prompt_id]

        new_chat = Address("matrix", "new:id")
        conversations.migrate_chat_address(db, address.chat, new_chat)
        moved_addresses = projects.list_current_addresses(db, new_chat, "group")
        assert moved_addresses == [Address("matrix", new_chat.id, topic_id)]
