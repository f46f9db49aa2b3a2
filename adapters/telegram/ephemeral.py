"""Ephemeral messages, which appear in a group and are visible to one user."""

from typing import Any

from aiogram import Bot, exceptions
from aiogram.methods import DeleteEphemeralMessage, SendMessage

from adapters.contract import MessagePart
from adapters.telegram.api import NO_PREVIEW, get_destination_parameters
from adapters.telegram.raw_methods import call_method
from config.address import Address

EPHEMERAL_MESSAGE_ID = "0"  # the `message_id` of every ephemeral message


async def try_send_message(bot: Bot, group: Address, user_id: int, part: MessagePart) -> bool:
    """Return False if the server or the group refuses it, as for a bot that is no admin there."""
    if not await _is_supported(bot, group, user_id):
        return False
    parameters: dict[str, Any] = (
        get_destination_parameters(group)
        | {"text": part["text"], "entities": part["entities"], "link_preview_options": NO_PREVIEW}
        # The first servers with ephemeral messages know only the second, now deprecated, form.
        | {"ephemeral_message_parameters": {"receiver_user_id": user_id}}
        | {"receiver_user_id": user_id}
    )
    try:
        await call_method(bot, SendMessage, **parameters)
    except exceptions.TelegramAPIError:
        return False
    return True


async def _is_supported(bot: Bot, group: Address, user_id: int) -> bool:
    """An older server ignores unknown parameters, and would show the text to the whole group.

    It answers an unknown method with 404, while a newer one rejects the invalid id with 400. The
    result is not cached, since a self-hosted server can be replaced by an older one.
    """
    probe = DeleteEphemeralMessage(
        chat_id=int(group.id), receiver_user_id=user_id, ephemeral_message_id=0
    )
    try:
        return await bot(probe)
    except exceptions.TelegramAPIError as error:
        return isinstance(error, exceptions.TelegramBadRequest)
