"""The card for a new host: what it shows, and what its buttons grant.

A card's `prompt` is the origin prompt of the turn that its decision applies to. Once and Deny are
read back from the card, so they outlast the process and a restart.
"""

from typing import TypedDict

from bridge.core import turn_results
from bridge.core.call_approvals import GUEST_APPROVAL_NOTICE
from bridge.core.cards import card_lifecycle
from bridge.core.runtime import Bridge, Turn, TurnObserver
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.domain.prompts import Prompt
from bridge.features.sandbox.network import registries
from bridge.features.sandbox.network.destinations import Destination
from bridge.markup import join_markdown
from stores import cards, conversations, grants, inbox, projects
from stores.database import Database

KIND = "host"  # of the card, and of its grant
AUDIT_TOOL = "Network"  # a card that has a tool and no call does not block its prompt
ONCE = ("yes", "Once", "Allowed once")
ALWAYS = ("always", "Always for this project", "Always allowed")


class HostPayload(TypedDict):
    label: str  # what the decision covers, and what Always stores


def find_current_prompt(bridge: Bridge, conversation_id: int) -> Prompt | None:
    """Return the running turn's prompt, or for a background command that of the last turn."""
    if turn := bridge.turns.get(conversation_id):
        return inbox.find_prompt(bridge.db, turn.prompt.id)
    return inbox.find_last_started_prompt(bridge.db, conversation_id)


def get_origin_id(prompt: Prompt) -> int:
    """Return the id of the prompt whose work `prompt` retries, or else its own."""
    return int(prompt.data.get("origin_prompt", prompt.id))


def get_label(card: Card) -> str:
    return card.get_payload(HostPayload)["label"]


def list_open_cards(db: Database, conversation_id: int) -> list[Card]:
    return [card for card in cards.list_open_cards(db, conversation_id) if card.kind == KIND]


def find_closed_card(db: Database, origin_id: int, label: str) -> Card | None:
    """Return the turn's closed card for `label`. Always is read from its revocable grant."""
    for card in cards.list_cards_by_prompt(db, origin_id):
        is_final = card.state != "open" and card.choice != "always"
        if card.kind == KIND and is_final and get_label(card) == label:
            return card
    return None


def post_host_card(
    db: Database, conversation: Conversation, destination: Destination, origin_id: int
) -> Card:
    label = registries.get_grant_label(destination)
    request = t"A sandboxed command in {conversation.project:code} asks for {destination:code}."
    if label == registries.GRANT_LABEL:
        ecosystems = ", ".join(registries.HOSTS_BY_ECOSYSTEM)
        summary, title = t"connect to the package registries", t"**Allow the package registries?**"
        lines = [title, request, t"This covers the registries of {ecosystems}."]
    else:
        summary, title = t"connect to {label:code}", t"**Connect to a new host?**"
        lines = [title, request, t"It could send that host any file that it can read."]
    lines.append(t"_Once lasts until the next turn._")
    with db.open_transaction():
        if conversation.guest:  # the card goes to another chat
            turn_results.enqueue_output(
                db, conversation, [GUEST_APPROVAL_NOTICE], silent=True, urgent=True
            )
        return card_lifecycle.post_card(
            db,
            KIND,
            conversation,
            summary,
            join_markdown("\n", lines),
            [ONCE, card_lifecycle.DENY, *([] if conversation.guest else [ALWAYS])],
            prompt=origin_id,
            tool=AUDIT_TOOL,
            input=vars(destination),
            directory=conversation.project,
            data=HostPayload(label=label),
        )


def cancel_retry_prompts(db: Database, conversation_id: int, label: str) -> None:
    """Drop the queued retry for `label`, since a command has connected without it."""
    for prompt in inbox.list_unfinished_prompts(db, conversation_id):
        if prompt.state == "queued" and prompt.data.get("approved_host") == label:
            inbox.transition_prompt(db, prompt.id, "dropped")


@card_lifecycle.declare_decision_handler(KIND)
def _apply_decision(bridge: Bridge, card: Card) -> None:
    if card.state == "expired" or not card.conversation:
        return
    db, label = bridge.db, get_label(card)
    conversation = conversations.get_conversation(db, card.conversation)
    prompt = find_current_prompt(bridge, conversation.id)
    origin_id = get_origin_id(prompt) if prompt else card.prompt
    cards.update_card(db, card.id, prompt=origin_id)  # a card can outlast the turn that posted it
    stored_labels = [g.label for g in grants.list_project_grants(db, conversation.project, KIND)]
    if card.choice == "always" and label not in stored_labels:
        project = projects.get_main_project(db, conversation.project)
        author = {"actor": card.decided_by, "sender": card.decided_by_sender}
        grants.add_grant(db, kind=KIND, label=label, project=project, **author)
    if card.id in bridge.awaited_cards:
        return
    if card.state == "denied":
        context_note = f"The owner denied network access to {label}."
        conversations.add_context_note(db, conversation.id, context_note)
        return
    text = (
        f"The owner has now allowed network access to {label}. "
        "Run the command that needed it again, and carry on."
    )
    turn_results.enqueue_bridge_prompt(
        db, conversation, "card", text, origin_prompt=origin_id, approved_host=label
    )


def _drop_superseded_cards(turn: Turn) -> None:
    """Drop each card that the user has passed over with a message, and that nothing waits for."""
    if turn.prompt.kind != "message":
        return
    for card in list_open_cards(turn.db, turn.conversation.id):
        if card.created < turn.prompt.created and card.id not in turn.bridge.awaited_cards:
            card_lifecycle.withdraw_card(turn.db, card, turn.prompt.actor, "Not allowed")


SUPERSEDED_CARDS_OBSERVER = TurnObserver("superseded host cards", _drop_superseded_cards)
