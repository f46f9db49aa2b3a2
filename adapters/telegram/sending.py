"""Sending and editing messages."""

from collections import Counter
from pathlib import Path
from typing import Any

from aiogram.methods import (
    EditMessageText,
    SendDocument,
    SendMessage,
    SendPhoto,
    SendRichMessage,
    SendVoice,
)
from aiogram.types import FSInputFile

from adapters.contract import Button, MessagePart, Outgoing, RejectedError
from adapters.markup import markdown, rich
from adapters.markup.styled import MAX_MESSAGE_UTF16_UNITS, count_utf16_units
from adapters.telegram import ephemeral
from adapters.telegram.api import (
    NO_PREVIEW,
    TRANSFER_TIMEOUT_SECONDS,
    TelegramBase,
    UnsupportedMethodError,
    get_destination_parameters,
)
from adapters.telegram.inbound import Json
from adapters.telegram.raw_methods import Method, call_method, load_method
from config.address import Address
from config.settings import Settings

MAX_CAPTION_UTF16_UNITS = 1024
_FILE_METHODS: dict[str, Method] = {
    "document": SendDocument,
    "photo": SendPhoto,
    "voice": SendVoice,
}


class MessageSender(TelegramBase):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._has_rich_messages = settings.telegram_rich_tables  # until the server rejects one
        self._sent_message_counts: Counter[Address] = Counter()  # excludes edits

    def render_parts(self, outgoing: Outgoing) -> list[MessagePart]:
        mention = outgoing.mention
        # A message with buttons is edited later, and a caption cannot be rich.
        use_rich_tables = self._has_rich_messages and not (
            outgoing.buttons or outgoing.file or mention
        )
        text = markdown.render_markdown(
            outgoing.text,
            block_autolinks=outgoing.from_claude,
            mentioned_name=mention.name if mention else "",
        )
        parts = rich.build_messages(text) if use_rich_tables else list(text.split_messages())
        if mention:  # its entity is the first
            user = {"id": int(mention.user_id), "is_bot": False, "first_name": mention.name}
            parts[0]["entities"][0]["user"] = user
        if file := outgoing.file:
            fits_caption = (
                len(parts) == 1 and count_utf16_units(parts[0]["text"]) <= MAX_CAPTION_UTF16_UNITS
            )
            caption = parts.pop() if fits_caption else {"text": "", "entities": []}
            parts.append(caption | {"file": str(file.path), "name": file.name, "kind": file.kind})
        parts = parts or [{"text": outgoing.text.strip()[:2000] or "…", "entities": []}]
        for part in parts:
            part["silent"] = outgoing.silent or part is not parts[0]
        parts[0]["reply_to"] = outgoing.reply_to
        parts[-1]["buttons"] = [list(map(_build_button, row)) for row in outgoing.buttons]
        # An ephemeral message cannot be edited like others, as a button's command would do.
        if outgoing.ephemeral_in and not (outgoing.buttons or outgoing.file or parts[1:]):
            parts[0]["ephemeral_in"] = str(outgoing.ephemeral_in)
        return parts

    async def send_part(
        self, address: Address, part: MessagePart, replaced_id: str | None = None
    ) -> str:
        await self._rate_limiter.acquire_send_slot(address.id)
        if part.get("ephemeral_in"):
            group = Address.parse(part["ephemeral_in"])
            async with self.translate_errors(address):
                if await ephemeral.try_send_message(self.bot, group, int(address.id), part):
                    return ephemeral.EPHEMERAL_MESSAGE_ID
            part = part | {"ephemeral_in": None}
        message_id = await self._send_with_fallback(address, part, replaced_id)
        self._sent_message_counts[address] += not replaced_id
        return message_id

    async def _send_with_fallback(
        self, address: Address, part: MessagePart, replaced_id: str | None
    ) -> str:
        """Send `part`. If Telegram rejects its topic, blocks, file kind or entities, omit that."""
        try:
            async with self.translate_errors(address):
                return await self._send_part_request(address, part, replaced_id)
        except RejectedError as error:
            reason = str(error).lower()
            if replaced_id and "not modified" in reason:
                return replaced_id
            if address.topic and ("thread not found" in reason or "topic_" in reason):
                return await self.send_part(address.chat, part)
            if part.get("blocks"):
                self._has_rich_messages &= not isinstance(error, UnsupportedMethodError)
                return await self.send_part(address, part | {"blocks": None}, replaced_id)
            if part.get("kind", "document") != "document":
                return await self.send_part(address, part | {"kind": "document"})
            older_entities = [each for each in part["entities"] if each["type"] != "date_time"]
            if older_entities != part["entities"]:  # an older server does not know that type
                older_part = part | {"entities": older_entities}
                return await self.send_part(address, older_part, replaced_id)
            if part["entities"]:
                return await self.send_part(address, _strip_entities(part), replaced_id)
            raise

    async def _send_part_request(
        self, address: Address, part: MessagePart, replaced_id: str | None
    ) -> str:
        keyboard: Any = {"inline_keyboard": part["buttons"]} if part.get("buttons") else None
        content = {"text": part["text"], "entities": part["entities"]}
        content["link_preview_options"] = NO_PREVIEW
        if replaced_id:
            target: Json = {"chat_id": int(address.id), "message_id": int(replaced_id)}
            await call_method(self.bot, EditMessageText, reply_markup=keyboard, **target, **content)
            return replaced_id
        parameters = get_destination_parameters(address) | {
            "disable_notification": part["silent"],
            "reply_markup": keyboard,
        }
        if part.get("reply_to"):
            parameters["reply_parameters"] = {
                "message_id": int(part["reply_to"]),
                "allow_sending_without_reply": True,
            }
        if part.get("blocks"):
            parameters["rich_message"] = {"blocks": part["blocks"]}
            method = await load_method(SendRichMessage)
            message = await self.bot(method.model_construct(**parameters))  # validation is slow
        elif "file" not in part:
            message = await call_method(self.bot, SendMessage, **parameters, **content)
        elif Path(part["file"]).is_file():
            parameters[part["kind"]] = FSInputFile(part["file"], part["name"])
            message = await call_method(
                self.bot,
                _FILE_METHODS[part["kind"]],
                request_timeout=TRANSFER_TIMEOUT_SECONDS,
                caption=part["text"],
                caption_entities=part["entities"],
                **parameters,
            )
        else:
            raise RejectedError("the file is gone")
        return str(message["message_id"])


def _build_button(button: Button) -> Json:
    action = {"web_app": {"url": button.app}} if button.app else {"callback_data": button.command}
    return {"text": button.label, **action} | ({"style": button.style} if button.style else {})


def _strip_entities(part: MessagePart) -> MessagePart:
    """Return `part` without entities, with the link URLs appended if they fit the length limit."""
    urls = [entity["url"] for entity in part["entities"] if "url" in entity]
    text = "\n".join([part["text"], *urls])
    return part | {
        "text": text if count_utf16_units(text) <= MAX_MESSAGE_UTF16_UNITS else part["text"],
        "entities": [],
    }
