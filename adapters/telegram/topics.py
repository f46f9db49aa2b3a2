"""Forum topics and polls."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiogram.methods import SendPoll, StopPoll

from adapters.contract import RejectedError, TopicDeletedError
from adapters.telegram.api import TelegramBase, get_destination_parameters
from adapters.telegram.raw_methods import call_method
from config.address import Address


class TopicsAndPolls(TelegramBase):
    async def create_topic(self, chat: Address, name: str) -> Address:
        async with self._guard_topic_request(chat):
            topic = await self.bot.create_forum_topic(int(chat.id), name[:128])
        return Address(self.name, chat.id, str(topic.message_thread_id))

    async def rename_topic(self, topic: Address, name: str) -> None:
        async with self._guard_topic_request(topic):
            await self.bot.edit_forum_topic(name=name[:128], **get_destination_parameters(topic))

    async def set_topic_closed(self, topic: Address, *, closed: bool) -> None:
        api_method = self.bot.close_forum_topic if closed else self.bot.reopen_forum_topic
        async with self._guard_topic_request(topic):
            await api_method(**get_destination_parameters(topic))

    @asynccontextmanager
    async def _guard_topic_request(self, address: Address) -> AsyncIterator[None]:
        await self._rate_limiter.acquire_send_slot(address.id)
        try:
            async with self.translate_errors(address):
                yield
        except RejectedError as error:
            reason = str(error).lower()
            if "rights" in reason or "admin" in reason:
                raise RejectedError(
                    'Make me an admin here, with the right "Manage topics".'
                ) from None
            if "not a forum" in reason or "forum_missing" in reason:
                settings_location = (
                    "this group's settings" if address.id.startswith("-") else "@BotFather"
                )
                raise RejectedError(f"Turn on Topics in {settings_location} first.") from None
            if "topic_id_invalid" in reason or "topic_deleted" in reason:
                raise TopicDeletedError("That topic was deleted.") from None
            if "not_modified" not in reason:
                raise

    async def open_poll(
        self, address: Address, question: str, options: Sequence[str], *, several: bool
    ) -> str:
        await self._rate_limiter.acquire_send_slot(address.id)
        async with self.translate_errors(address):
            sent_message = await call_method(
                self.bot,
                SendPoll,
                question=question,
                options=[{"text": option} for option in options],
                allows_multiple_answers=several,
                **get_destination_parameters(address),
            )
        return str(sent_message["message_id"])

    async def close_poll(self, address: Address, message_id: str) -> dict[str, int]:
        async with self.translate_errors(address):
            poll = await call_method(
                self.bot, StopPoll, chat_id=int(address.id), message_id=int(message_id)
            )
        return {option["text"]: option["voter_count"] for option in poll["options"]}
