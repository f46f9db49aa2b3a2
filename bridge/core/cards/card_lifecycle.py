"""A card's lifecycle: it is posted, decided once, and handled."""

import inspect
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from string.templatelib import Template
from typing import TYPE_CHECKING, Any, cast

from adapters.contract import Button, Buttons, ButtonStyle, File
from bridge import clock
from bridge.core import access
from bridge.core.cards import card_origins
from bridge.core.outbound import enqueue_message
from bridge.domain.cards import Card, CardState
from bridge.domain.conversations import Conversation
from bridge.domain.prompts import Prompt
from bridge.markup import format_markdown, to_markdown
from bridge.registry import Extension
from config.address import Address
from config.errors import UserError
from stores import audit, cards, conversations, inbox, journal, outbox
from stores.database import Database

if TYPE_CHECKING:
    from bridge.core.runtime import Bridge  # too slow to import for a short subcommand

Choice = Sequence[str]  # a key, the button's label, and the outcome's text
type DecisionHandler = Callable[[Bridge, Card], Any]
TapHandler = Callable[[Database, Card, str], str | None]
APPROVE, DENY = ("yes", "Approve", "Approved"), ("no", "Deny", "Denied")
BUTTON_STYLES: dict[str, ButtonStyle] = {"yes": "success", "no": "danger"}
GUEST_WAIT_NOTICE = "This waits for an owner's decision."
LIFETIME_SECONDS = 7 * 86400
MAX_ROW_CHARACTERS = 32  # total label length that fits in one row on a phone


@dataclass(frozen=True)
class CardKind(Extension):
    """`handle_decision` is called once a card is approved, denied or expired.

    A plain function runs once, in the decision's transaction. An async one runs afterwards, and
    again after a crash. Either may raise UserError. For a card of several steps, `handle_tap`
    takes each tap, and returns the final choice once there is one.
    """

    handle_decision: DecisionHandler | None = None
    handle_tap: TapHandler | None = None


def declare_decision_handler(kind: str) -> Callable[[DecisionHandler], CardKind]:
    return partial(CardKind, kind)


def post_card(
    db: Database,
    kind: str,
    to: Conversation | tuple[str, Address],
    summary: Template | str,
    body: Template | str,
    choices: Sequence[Choice] = (APPROVE, DENY),
    *,
    file: File | None = None,
    is_unprompted: bool = False,
    **columns: object,
) -> Card:
    """Post a card to a conversation, or to an owner at an address. The key `no` denies it."""
    summary, body = to_markdown(summary), to_markdown(body)
    origin = None
    if isinstance(to, Conversation):
        if columns.get("tool") or columns.get("prompt"):
            origin = card_origins.find_origin(db, to, cast(int | None, columns.get("prompt")))
        owner, address = to.owner, access.get_card_address(db, to)
        body = card_origins.format_heading(db, to, origin) + body
        columns["origin_prompt"] = origin.prompt.id if origin and origin.is_certain else None
        columns["conversation"] = to.id
        is_unprompted |= bool(to.unprompted_for)
    else:
        owner, address = to
    shown = {"summary": summary, "body": body, "choices": choices}
    with db.open_transaction():
        card = cards.add_card(db, kind=kind, owner=owner, address=address, **shown, **columns)
        request = {"requester": origin.requester, "request": origin.request} if origin else {}
        audit.record_event(
            db, "requested", "assistant", card.conversation, card, summary, **request
        )
        if file:
            enqueue_message(
                db, address, "In full, for the card below.", file=file, silent=True, urgent=True
            )
        show_card(db, card, address, is_unprompted)
        # A tool call's notice is the authorizer's, and a card with a tool does not block.
        if isinstance(to, Conversation) and to.guest and origin and not card.tool:
            reply_to = origin.prompt.message_id
            enqueue_message(db, to.address, GUEST_WAIT_NOTICE, silent=True, reply_to=reply_to)
    return card


def show_card(db: Database, card: Card, address: Address, is_unprompted: bool = False) -> None:
    enqueue_message(
        db,
        address,
        card.body,
        buttons=build_buttons(card),
        card=card.id,
        urgent=True,
        unprompted_for=card.owner if is_unprompted else None,
        from_claude=_contains_claude_text(card),
    )


def build_buttons(card: Card) -> Buttons:
    rows: list[list[Button]] = [[]]
    for key, label, _ in card.choices:
        if (
            len(rows[-1]) == 2
            or sum(len(b.label) for b in rows[-1]) + len(label) > MAX_ROW_CHARACTERS
        ):
            rows.append([])
        rows[-1].append(Button(label, f"/decide {card.token} {key}", style=BUTTON_STYLES.get(key)))
    return [row for row in rows if row]


def revise_card(
    db: Database, card: Card, body: str, choices: Sequence[Choice], **more: object
) -> None:
    cards.update_card(db, card.id, body=body, choices=choices, **more)
    _update_card_messages(db, card, body, build_buttons(cards.get_card(db, card.id)))


def require_open(card: Card) -> None:
    if card.state != "open" or _is_expired(card):
        ended = f"{card.state} by {card.decided_by}" if card.decided_by else "closed"
        raise UserError(f"That card is already {ended}.")


def decide_card(bridge: Bridge, card: Card, key: str, actor: str, sender: Address) -> None:
    """Apply an owner's choice. The caller has verified that `sender` is an owner."""
    db = bridge.db
    with db.open_transaction():
        card = cards.get_card(db, card.id)
        require_open(card)
        if key not in (choice[0] for choice in card.choices):
            raise UserError("That button is out of date. Use the card's current ones.")
        if not (kind := bridge.registry.find_extension(CardKind, card.kind)):
            raise UserError(f"No feature has that card's kind, {card.kind}, so it stays open.")
        cards.update_card(db, card.id, decided_by_sender=sender)
        chosen = kind.handle_tap(db, card, key) if kind.handle_tap else key
        if chosen:
            apply_choice(bridge, cards.get_card(db, card.id), chosen, actor)


def apply_choice(bridge: Bridge, card: Card, key: str, actor: str) -> None:
    outcome = next((done for each, _, done in card.choices if each == key), "Answered")
    state: CardState = "denied" if key == "no" else "approved"
    if _close_card(
        bridge.db, card, state, key, actor, f"{'❌' if key == 'no' else '✅'} {outcome}"
    ):
        _run_sync_handler(bridge, card)


def expire_card(bridge: Bridge, card: Card, outcome: str) -> None:
    """Close an unanswered card. A turn that waits for it continues without its call."""
    with bridge.db.open_transaction():
        if _close_card(bridge.db, card, "expired", None, "", outcome):
            _run_sync_handler(bridge, card)


def withdraw_card(db: Database, card: Card, actor: str, outcome: str) -> bool:
    """Close a card with no decision. Return whether it was still open."""
    with db.open_transaction():
        if was_open := _close_card(db, card, "dropped", None, actor, outcome):
            cards.update_card(db, card.id, handled=True)
        return was_open


def drop_card(db: Database, card: Card, actor: str, outcome: str = "Not run") -> None:
    """Withdraw a card, and drop the prompt that it blocks."""
    with db.open_transaction():
        if not withdraw_card(db, card, actor, outcome):
            return
        if card.prompt:
            inbox.transition_prompt(db, card.prompt, "dropped")
        if card.call_id and card.conversation:
            context_note = (
                f"Your {card.tool} call was not run: the owner moved on. You may ask again."
            )
            conversations.add_context_note(db, card.conversation, context_note)


def blocks_other_users(queue: Sequence[Prompt]) -> bool:
    """Return whether another user's prompt waits behind the first of a conversation's `queue`."""
    return any(prompt.sender and prompt.owner != queue[0].owner for prompt in queue[1:])


def detach_cards(db: Database, prompt: Prompt) -> bool:
    """Drop `prompt` and keep its calls' cards open, so that the conversation's queue goes on.

    A decision then reaches Claude in a prompt of its own. Return whether there was such a card.
    """
    open_cards = cards.list_open_cards(db, prompt.conversation)
    blocking_cards = [card for card in open_cards if card.call_id and card.prompt == prompt.id]
    with db.open_transaction():
        for card in blocking_cards:
            cards.update_card(db, card.id, prompt=None)
            inbox.transition_prompt(db, prompt.id, "dropped")
            context_note = (
                f"Your {card.tool} call for {prompt.owner} was postponed until an owner decides. "
                "You are told the decision separately. Do not repeat the call before that."
            )
            conversations.add_context_note(db, prompt.conversation, context_note)
    return bool(blocking_cards)


def cancel_approval(db: Database, card: Card) -> None:
    """Revoke an unused approval, and update its card."""
    with db.open_transaction():
        cards.update_card(db, card.id, state="dropped", handled=True)
        inbox.transition_prompt(db, card.prompt or 0, "dropped")
        _correct_outcome(db, card, "dropped", "did not run")


def _report_unconfirmed_approvals(bridge: Bridge) -> None:
    """Update each approved card whose call can no longer start or finish."""
    db = bridge.db
    for card in cards.list_unconfirmed_approvals(db):
        if card.executing and card.id not in bridge.executing_cards:
            with db.open_transaction():
                cards.update_card(db, card.id, executing=False)
                _correct_outcome(db, card, "interrupted", "was cut off, and may not have run")
        elif card.handled and not card.used and not inbox.is_unfinished(db, card.prompt):
            cancel_approval(db, card)


def _correct_outcome(db: Database, card: Card, event: str, outcome: str) -> None:
    audit.record_event(db, event, "turnbridge", card.conversation, card, f"Approved, but {outcome}")
    approval = format_markdown(t"Approved by {card.decided_by}")
    _update_card_messages(db, card, f"⚠️ {approval}, but it {outcome} · {card.summary}", ())


async def watch_cards(bridge: Bridge) -> None:
    """Expire cards, and pass each unhandled decision to its handler or to Claude."""
    db, handling = bridge.db, set[int]()

    async def run_handler(handler: DecisionHandler, card: Card) -> None:
        try:
            await handler(bridge, card)
        except Exception as error:
            known = isinstance(error, UserError)
            enqueue_message(
                db, card.address, t"{error}" if known else "That failed. The log says why."
            )
            if not known:
                raise
        await bridge.commit_with_retry(lambda: cards.update_card(db, card.id, handled=True))

    def poll_cards() -> None:
        for card in cards.list_unhandled_cards(db):
            if card.state == "open":
                if _is_expired(card):
                    expire_card(bridge, card, "Expired after 7 days, and not run")
            elif card.call_id:
                _enqueue_decision_prompt(bridge, card)
            elif (handler := _find_handler(bridge, card)) and card.id not in handling:
                handling.add(card.id)
                bridge.spawn_task(run_handler, handler, card)
        _report_unconfirmed_approvals(bridge)

    await bridge.watch_changes(poll_cards)


def _enqueue_decision_prompt(bridge: Bridge, card: Card) -> None:
    """Enqueue a prompt that carries the decision, if neither the call nor its turn is waiting."""
    prompt_state = inbox.get_prompt_state(bridge.db, card.prompt or 0)  # None if quarantined
    if prompt_state in ("running", "paused") or card.id in bridge.awaited_cards:
        return
    with bridge.db.open_transaction():
        if not card.conversation or (card.prompt and prompt_state in ("dropped", None)):
            cards.update_card(bridge.db, card.id, handled=True)
            return
        author = {"actor": card.decided_by or "turnbridge", "owner": card.owner}
        if origin := inbox.find_prompt(bridge.db, card.origin_prompt or 0):
            author = card_origins.build_requester_columns(origin)
        prompt = inbox.add_prompt(bridge.db, "card", card.conversation, state="paused", **author)
        cards.update_card(bridge.db, card.id, prompt=prompt.id)


def _find_handler(bridge: Bridge, card: Card) -> DecisionHandler | None:
    kind = bridge.registry.find_extension(CardKind, card.kind)
    return kind.handle_decision if kind else None


def _run_sync_handler(bridge: Bridge, card: Card) -> None:
    handler = _find_handler(bridge, card)
    if handler and not inspect.iscoroutinefunction(handler):
        handler(bridge, cards.get_card(bridge.db, card.id))
        cards.update_card(bridge.db, card.id, handled=not card.call_id)


def _close_card(
    db: Database, card: Card, state: CardState, key: str | None, actor: str, outcome: str
) -> bool:
    if not cards.close_card(db, card.id, state, key, actor):
        return False
    detail = outcome.lstrip("✅❌ ")
    if state == "approved" and (answers := card.data.get("answers")):
        detail += ": " + " · ".join(f"{question} → {text}" for question, text in answers.items())
    audit.record_event(db, state, actor or "turnbridge", card.conversation, card, detail)
    by = format_markdown(t" by {actor}") if key else ""
    line = f"{outcome}{by}, {clock.get_local_time(db, card.owner):%H:%M} · {card.summary}"
    conversation = (
        conversations.get_conversation(db, card.conversation) if card.conversation else None
    )
    journal.add_entry(db, card.owner, conversation, "decision", actor or "turnbridge", line)
    _update_card_messages(
        db, card, f"{card.body}\n\n{line}" if card.data.get("keep_body") else line, ()
    )
    return True


def _contains_claude_text(card: Card) -> bool:
    return card.kind in ("plan", "question")


def _update_card_messages(db: Database, card: Card, text: str, buttons: Buttons) -> None:
    for outbox_message in outbox.list_card_messages(db, card.id):
        enqueue_message(
            db,
            outbox_message.address,
            text,
            buttons=buttons,
            replaces=outbox_message.id,
            silent=True,
            urgent=True,
            from_claude=_contains_claude_text(card),
        )


def _is_expired(card: Card) -> bool:
    return time.time() - card.created > LIFETIME_SECONDS
