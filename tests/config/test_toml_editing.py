import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from config.toml_editing import remove_key, set_key

DOCUMENTS = [
    "",
    "# No final newline",
    "ids = 1",
    "ids = []",
    '"ids" = ["1", 2]  # mixed\n',
    "ids = [1, # Ana\n  2 # Ben\n]",
    "ids = [\n  # Owners\n  1,  # Ana\n  # Groups\n  2\n  , 3,\n]\n",
    "ids = [ # Owners\n]\n",
    'name = """\n[table]\n"""\n\n  # Family\n  [chats.1]\n  ids = [1]\n',
    "chats.1.mode = 'plan'\nids = [3, 1]\nchats.2.mode = 'chat'",
    "[chats.1]\n[providers.a]\n[chats.2]",
]
VALUES = st.none() | st.booleans() | st.text() | st.lists(st.integers(-1, 4), max_size=5)


@pytest.mark.parametrize("text", DOCUMENTS)
@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(["ids", "name"]), VALUES), max_size=4))
def test_edit_changes_only_the_named_key(text, changes):
    expected = tomllib.loads(text)
    for name, value in changes:
        if value is None:
            text = remove_key(text, name)
            expected.pop(name, None)
        else:
            text = set_key(text, name, value)
            expected[name] = value
        assert tomllib.loads(text) == expected


def test_remaining_list_items_keep_their_comments():
    text = "ids = [\n    1,  # Ana\n    2,  # Ben\n    3,  # Cy\n]  # owners\n"
    expected = "ids = [\n    1,  # Ana\n    3,  # Cy\n    4,\n]  # owners\n"
    assert set_key(text, "ids", [1, 3, 4]) == expected


def test_new_key_is_inserted_above_the_first_tables_comment():
    text = "# Header\n\n# Family\n[chats.1]\n"
    assert set_key(text, "port", 80) == "# Header\nport = 80\n\n# Family\n[chats.1]\n"
