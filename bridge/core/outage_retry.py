"""Retries prompts while Claude is unavailable, and notifies the owner once per outage."""

import time
from collections.abc import Sequence
from typing import NotRequired, TypedDict

import structlog

from bridge import clock
from bridge.core import access
from bridge.core.cards import card_lifecycle
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.cards import Card
from bridge.domain.conversations import Conversation
from bridge.domain.events import Outage
from bridge.domain.prompts import Prompt
from bridge.markup import escape_markdown, format_code, format_count, truncate_text
from stores import bindings, cards, conversations, inbox
from stores.database import Database

MIN_RETRY_DELAY_SECONDS = 10.0  # the delay then grows with the outage
MAX_RETRY_DELAY_SECONDS = 600.0
STALE_AFTER_SECONDS = 6 * 3600
STALE_CARD_KIND = "held"
CONNECTION_LOST = Outage("network")
_NOTICES = {
    "limit": "Claude's usage limit is reached until {until}. I'll run {work} then.",
    "rate": "Claude is refusing requests for now (a rate limit). I'll keep trying {work}.",
    "credit": "Claude's credit is used up. Add some in Anthropic's console, and I'll run {work}.",
    "spending": "Claude has reached a spending limit ({detail}). Raise it, in Anthropic's console "
    "or under usage at claude.ai, and I'll run {work}.",
    "plan": "Your Claude account has no access to Claude Code, as when a plan has lapsed. Renew "
    "it, or run `turnbridge login` on the computer for another account, and I'll run {work}.",
    "region": "Anthropic refuses requests from this computer's network or region ({detail}). "
    "Check its VPN or proxy, and I'll run {work}.",
    "login": "Claude is not logged in, or its key is refused. Run `turnbridge login` on the "
    "computer, and I'll run {work}.",
    "overload": "Claude's service is overloaded. I'll keep trying {work}.",
    "network": "I can't reach Claude's service. I'll run {work} when the connection is back.",
}
_PROVIDER_NOTICES = dict.fromkeys(
    _NOTICES, "The provider {name} is not taking requests. I'll keep trying {work}."
) | {
    "login": "The provider {name} refuses its key. Correct it in adapters.toml and restart "
    "turnbridge, and I'll run {work}.",
    "credit": "The credit at the provider {name} is used up. Add some, and I'll run {work}.",
    "network": "I can't reach the provider {name}. I'll run {work} when it is back.",
}
_LOCAL_NOTICES = {
    "system": "I can't read or write Claude's files ({detail}). I'll keep trying {work}.",
    "reinstalled": "turnbridge was removed or replaced on the disk while it ran. Restart it, as "
    "with `turnbridge service restart`, and I'll run {work}.",
}
log = structlog.get_logger()


class StalePayload(TypedDict):
    detached_prompts: NotRequired[list[int]]  # see `detach_stale_card`


def schedule_retry(
    bridge: Bridge, conversation: Conversation, prompt: Prompt, outage: Outage
) -> None:
    db, now = bridge.db, time.time()
    since = inbox.get_prompt(db, prompt.id).outage_since or now
    retry = now + min(MAX_RETRY_DELAY_SECONDS, max(MIN_RETRY_DELAY_SECONDS, (now - since) / 2))
    if outage.until and outage.until > now:
        retry = outage.until + 1
    here = set(conversations.list_ids_by_address(db, conversation.address))
    waiting = [each for each in inbox.list_all_unfinished_prompts(db) if each.conversation in here]
    notified = {
        each.id for each in waiting if each.retry_reason == outage.kind and each.outage_since
    }
    if not notified or (prompt.kind == "message" and prompt.id not in notified):
        messages = sum(each.kind == "message" for each in waiting)
        work = (
            f"your {format_count(messages, 'waiting message')}" if messages > 1 else "your message"
        )
        until = clock.format_time(db, conversation.owner, outage.until or retry)
        lines = _PROVIDER_NOTICES if conversation.model in bridge.settings.providers else _NOTICES
        line = (lines | _LOCAL_NOTICES)[outage.kind].format(
            detail=escape_markdown(outage.detail),
            until=until,
            work=work if messages else "what is waiting",
            name=escape_markdown(conversation.model),
        )
        log.warning(line)
        line = access.mask_for_guests(conversation, line) if conversation.guest else line
        enqueue_message(db, conversation.address, line, unprompted_for=conversation.unprompted_for)
        for each in inbox.list_unfinished_prompts(db, conversation.id):
            inbox.update_prompt(db, each.id, announced=True)
    inbox.update_prompt(
        db, prompt.id, retry_reason=outage.kind, outage_since=since, not_before=retry
    )
    if outage.kind in ("login", "plan"):
        bridge.pool.evict_process(conversation.id)  # a new process reads the new login


def release_prompts_after_restart(db: Database) -> None:
    for prompt in inbox.list_all_unfinished_prompts(db):
        if prompt.retry_reason in _LOCAL_NOTICES:
            inbox.update_prompt(db, prompt.id, not_before=0)


def is_stale(prompt: Prompt) -> bool:
    return (
        prompt.outage_since is not None and time.time() - prompt.outage_since > STALE_AFTER_SECONDS
    )


def confirm_stale_prompt(bridge: Bridge, conversation: Conversation, prompt: Prompt) -> None:
    description = format_code(truncate_text(conversation.title or prompt.text or "a message", 200))
    more = len(inbox.list_unfinished_prompts(bridge.db, conversation.id)) - 1
    summary = f"{description} and {format_count(more, 'more message')}" if more else description
    waited = clock.format_duration(time.time() - (prompt.outage_since or 0))
    card_lifecycle.post_card(
        bridge.db,
        STALE_CARD_KIND,
        conversation,
        summary,
        f"Claude was unavailable, and this has waited {waited}: {summary}. Do you still want it?",
        [("yes", "Run it", "Started"), ("no", "Drop it", "Dropped")],
        prompt=prompt.id,
    )


def detach_stale_card(db: Database, queue: Sequence[Prompt]) -> bool:
    """Drop the prompts that an open stale card covers, if another user has written since.

    An approval then enqueues the messages among them again. Return whether there was such a card.
    """
    for card in cards.list_open_cards(db, queue[0].conversation):
        if card.kind != STALE_CARD_KIND or card.prompt != queue[0].id or not card.origin_prompt:
            continue
        later_prompts = (prompt for prompt in queue if prompt.created > card.created)
        if card_lifecycle.blocks_other_users([queue[0], *later_prompts]):
            prompt_ids = [prompt.id for prompt in queue if prompt.created <= card.created]
            payload = StalePayload(detached_prompts=prompt_ids)
            with db.open_transaction():
                cards.update_card(db, card.id, prompt=None, data=payload)
                for prompt_id in prompt_ids:
                    inbox.transition_prompt(db, prompt_id, "dropped")
            return True
    return False


def _requeue_messages(db: Database, prompt_ids: Sequence[int]) -> None:
    """Skip each message that /forget has erased, or whose sender has been unpaired."""
    for prompt in filter(None, (inbox.find_prompt(db, prompt_id) for prompt_id in prompt_ids)):
        is_paired = prompt.sender and bindings.find_binding(db, prompt.sender)
        if prompt.kind == "message" and prompt.data and is_paired:
            inbox.requeue_prompt(db, prompt)


@card_lifecycle.declare_decision_handler(STALE_CARD_KIND)
def _apply_stale_decision(bridge: Bridge, card: Card) -> None:
    if prompt_ids := card.get_payload(StalePayload).get("detached_prompts"):
        if card.state == "approved":
            _requeue_messages(bridge.db, prompt_ids)
        return
    for prompt in inbox.list_unfinished_prompts(bridge.db, card.conversation):
        if card.state == "approved":
            inbox.update_prompt(bridge.db, prompt.id, outage_since=None)
        elif prompt.created <= card.created:
            inbox.transition_prompt(bridge.db, prompt.id, "dropped")
