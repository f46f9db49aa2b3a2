"""Features are optional, and the core never runs a row of an unregistered kind."""

from unittest import mock

import grimp
import pytest

from bridge.core import turn_results
from bridge.core.cards import card_lifecycle
from bridge.features import FEATURES
from bridge.registry import Extension, Registry
from bridge.web import DashboardSection
from stores import cards, conversations, quarantine
from tests.bridge.core.support import grant_command
from tests.fakes.model import make_bash_call


def list_independent_features():
    """Return the features that no other feature imports."""
    graph = grimp.build_graph("bridge", cache_dir=None)
    return [
        name
        for name in FEATURES
        if not any(
            graph.direct_import_exists(
                importer=f"bridge.features.{other}",
                imported=f"bridge.features.{name}",
                as_packages=True,
            )
            for other in FEATURES.keys() - {name}
        )
    ]


INDEPENDENT_FEATURES = list_independent_features()


async def start_bridge_without(harness, features, **environment):
    with mock.patch.dict(FEATURES):  # unlike `monkeypatch.delitem`, it restores the key order
        for name in features:
            del FEATURES[name]
        ana = await harness.start_bridge(**environment)
        assert bool(harness.bridge.registry.get_all(DashboardSection)) == bool(FEATURES)
    return ana


@pytest.mark.parametrize("feature", INDEPENDENT_FEATURES)
async def test_the_bridge_starts_and_prepares_a_turn_without_a_feature(harness, feature):
    """The turn runs its observers and binds its tools, and ends at the missing binary."""
    ana = await start_bridge_without(harness, [feature], CLAUDE_BIN="/missing")
    assert "Correct CLAUDE_BIN" in (await ana.send_and_wait("hello")).text


async def test_a_command_runs_without_the_independent_features(harness):
    ana = await start_bridge_without(harness, INDEPENDENT_FEATURES)
    grant_command(harness, "touch made")
    harness.model.add_script("make", make_bash_call("touch made"), "Made.")
    assert (await ana.send_and_wait("make")).text == "Made."
    assert (harness.project / "made").exists()


async def test_turns_and_cards_work_without_features(harness):
    ana = await start_bridge_without(harness, list(FEATURES))
    harness.model.add_script("make", make_bash_call("touch made"), "Made.")
    assert (await ana.decide_card(await ana.wait_for_card("make"), "Approve")).text == "Made."


async def test_a_stored_row_of_an_unregistered_kind_is_kept_and_never_run(harness, ana):
    [conversation] = conversations.list_recent_conversations(harness.db, 1)
    turn_results.enqueue_bridge_prompt(
        harness.db, conversation, "novelty", "from a removed feature"
    )
    await ana.wait_for_text("no feature has its kind, novelty")
    assert quarantine.count_rows(harness.db) == 1
    assert not harness.model.requests

    card_lifecycle.post_card(harness.db, "novelty", conversation, "a summary", "A question?")
    await ana.wait_for_card()
    assert "so it stays open" in (await ana.send_and_wait("yes")).text
    assert len(cards.list_open_cards(harness.db)) == 1


def test_two_extensions_cannot_share_a_name():
    registry = Registry()
    registry.add(first := Extension("name"), first)
    with pytest.raises(ValueError, match="Duplicate Extension: 'name'"):
        registry.add(Extension("name"))
