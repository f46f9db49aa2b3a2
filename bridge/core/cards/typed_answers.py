"""Applies an owner's typed message to the open cards in its chat."""

import re

from bridge.core.cards import card_lifecycle, question_cards
from bridge.core.commands import Request
from bridge.domain.cards import Card
from stores import cards, outbox

_CHOICE_BY_WORD = {
    **dict.fromkeys(("yes", "y", "yes please", "yep", "yeah", "approve", "go ahead"), "yes"),
    **dict.fromkeys(("no", "n", "no thanks", "nope", "deny"), "no"),
}
# These may refer to a card, but are too ambiguous to decide it, like a message with no letter.
_UNCLEAR_WORDS = {
    *("ok", "okay", "k", "kk", "sure", "fine", "alright", "all right", "go", "go on", "go for it"),
    *("proceed", "continue", "approved", "allow", "confirm", "lgtm", "sounds good", "yup", "ya"),
    *("ok go", "ok go ahead", "ok do it", "yes do it", "yes go ahead", "nah", "ja", "nein", "oui"),
    *("non", "sí", "si", "sim", "não", "да", "нет", "ок", "是", "好", "好的", "可以", "はい", "네"),
}
# Any other character, such as a strikethrough's tildes or 👎, can reverse the word's meaning.
_UNQUALIFIED_TEXT = re.compile(r"[\w\s.,!*👍✅]+")
ASK_FOR_TAP = (
    "A card is open, and that did not decide it. "
    "Tap one of its buttons, or swipe-reply to it with yes or no. /pending shows it again."
)


def apply_typed_answer(request: Request) -> bool:
    """Apply the message to a card, or ask for a tap. False if the message is for Claude."""
    message = request.message
    is_sticker = any(quote.label == "sticker" for quote in message.quotes)
    is_plain = message.text and not (message.attachments or message.fragment)
    if not ((is_plain or is_sticker) and (seen_cards := _list_seen_cards(request))):
        return False
    normalized = " ".join(re.findall(r"[^\W_]+|\?", message.text.casefold()))
    choice = _CHOICE_BY_WORD.get(normalized) if _UNQUALIFIED_TEXT.fullmatch(message.text) else None
    target = _find_target(request, seen_cards)
    if target and target.kind == "question":
        if is_plain and (message.reply_to or _is_own_card(request, target) or choice):
            question_cards.apply_typed_answer(request.bridge, target, message.text, request.actor)
            return True
    elif target and any(key == choice for key, *_ in target.choices):
        card_lifecycle.decide_card(
            request.bridge, target, str(choice), request.actor, message.sender
        )
        return True
    is_answer = normalized.strip(" ?") in ("", *_CHOICE_BY_WORD, *_UNCLEAR_WORDS)
    if is_answer and (target or any(_may_refer_to_card(request, card) for card in seen_cards)):
        request.send_reply(ASK_FOR_TAP)
        return True
    return False


def drop_superseded_cards(request: Request) -> None:
    """Drop the cards for Claude's calls, which the asker's next message to the bot supersedes."""
    if request.message.addressed:
        for card in _list_seen_cards(request):
            if card.call_id and _is_own_card(request, card):
                card_lifecycle.drop_card(request.db, card, request.actor)


def _is_own_card(request: Request, card: Card) -> bool:
    """Return whether `card` is in this conversation, and not another owner's in a group."""
    return (card.conversation, card.owner) == (request.conversation.id, request.user.user_name)


def _find_target(request: Request, seen_cards: list[Card]) -> Card | None:
    """Return the card that is replied to, or the only one if nothing has been sent since."""
    db, message = request.db, request.message
    if message.reply_to:
        shown = outbox.find_message_by_message_id(db, message.address, message.reply_to)
        return next((card for card in seen_cards if shown and shown.card == card.id), None)
    card, *others = seen_cards
    last = outbox.find_last_sent(db, message.address)
    if others or not (last and last.message and last.card == card.id):
        return None
    if card.tool and not card.conversation:  # a terminal's prompt can arrive in mid-dialogue
        return None
    channel = request.bridge.channels[message.address.channel]
    last_in_group = request.bridge.last_group_messages.get(message.address)
    if last_in_group and channel.is_message_before(last.message, last_in_group):
        return None
    return card if _may_refer_to_card(request, card) else None


def _may_refer_to_card(request: Request, card: Card) -> bool:
    """Return whether the card blocks this conversation, or is newer than its last activity."""
    message, conversation = request.message, request.conversation
    if message.reply_to and not message.addressed:  # a reply to another person in a group
        return False
    is_blocking = card.prompt and card.conversation == conversation.id
    if is_blocking or (card.call_id and _is_own_card(request, card)):
        return True
    return any(
        each.created >= conversation.active
        for each in outbox.list_card_messages(request.db, card.id)
    )


def _list_seen_cards(request: Request) -> list[Card]:
    """Return the open cards that were in this chat when an owner wrote the message."""
    if not request.user.is_owner:
        return []
    message = request.message
    channel = request.bridge.channels[message.address.channel]
    return [
        card
        for card in cards.list_open_cards(request.db)
        if any(
            shown.address == message.address
            and channel.is_message_before(shown.message, message.message)
            for shown in outbox.list_card_messages(request.db, card.id)
            if shown.message
        )
    ]
