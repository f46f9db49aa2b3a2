"""The commands behind the core's buttons: deciding a card, and resending a message."""

from dataclasses import replace

from bridge.core import router
from bridge.core.cards import card_lifecycle
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.prompt_content import INCOMING_ADAPTER
from config.errors import UserError
from stores import cards, inbox, outbox


@declare_command("decide", None)
def decide_card(request: Request) -> None:
    token, _, choice = request.argument.partition(" ")
    card = cards.find_card_by_token(request.db, token)
    if not card:
        raise UserError("I no longer have that card.")
    card_lifecycle.decide_card(request.bridge, card, choice, request.actor, request.message.sender)


@declare_command("resend", None, audience="anyone")
def resend_message(request: Request) -> None:
    failed = outbox.find_message(request.db, parse_id(request.argument))
    if not failed or (failed.state, failed.address.chat) != (
        "failed",
        request.message.address.chat,
    ):
        raise UserError("That message is no longer set aside.")
    outbox.update_message(request.db, failed.id, state="waiting", failures=0, not_before=0)
    request.reply_in_place("Trying that message again.")


@declare_command("sendedit", None, audience="anyone")
def send_edit(request: Request) -> None:
    stored = inbox.find_prompt(request.db, parse_id(request.argument))
    expected = ("edit", request.message.sender)
    if not stored or not stored.data or (stored.kind, stored.sender) != expected:
        raise UserError("That edit is gone, or is not yours.")
    edit = INCOMING_ADAPTER.validate_python(stored.data)
    request.reply_in_place("Sent as a new message.")
    # The ref makes a second tap a duplicate.
    router.Router(request.bridge).receive_message(
        replace(edit, ref=f"edit:{stored.id}", edited=False)
    )
