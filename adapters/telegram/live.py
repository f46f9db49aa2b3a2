"""Live updates. They use only spare rate limit capacity, and never wait for it."""

from collections.abc import Mapping
from dataclasses import replace

import anyio
from aiogram.types import BotCommand, BotCommandScopeChat, ReactionTypeEmoji

from adapters.contract import Outgoing, RejectedError, TransientError
from adapters.markup import markdown
from adapters.telegram.api import get_destination_parameters
from adapters.telegram.sending import MessageSender
from config.address import Address


class LiveUpdates(MessageSender):
    async def acknowledge_message(self, address: Address, message_id: str) -> None:
        if not self._rate_limiter.is_live_suspended(address.id):
            async with self.translate_errors(address, live=True):
                reaction = ReactionTypeEmoji(emoji="👀")
                await self.bot.set_message_reaction(int(address.id), int(message_id), [reaction])

    async def send_typing_indicator(self, address: Address) -> None:
        self._acquire_action_slot(address)
        async with self.translate_errors(address, live=True):
            await self.bot.send_chat_action(action="typing", **get_destination_parameters(address))

    async def send_draft(self, address: Address, draft_id: int, text: str) -> bool:
        if address.id.startswith("-"):
            return False
        self._acquire_action_slot(address)
        initial_sent_count = self._sent_message_counts[address]
        contents = await anyio.to_thread.run_sync(
            lambda: list(markdown.render_markdown(text, block_autolinks=True).split_messages())
        )
        for content in contents[-1:]:
            async with self.translate_errors(address, live=True):
                await self.bot.send_message_draft(
                    draft_id=draft_id,
                    can_stop=True,
                    **content,
                    **get_destination_parameters(address),
                )
        if self._sent_message_counts[address] != initial_sent_count:
            # A message was sent while this draft was in flight. The stale draft would remain
            # visible for 30 s, unless another message clears it.
            [placeholder] = self.render_parts(Outgoing("…", silent=True))
            await self.delete_message(address, await self.send_part(address, placeholder))
        return True

    def _acquire_action_slot(self, address: Address) -> None:
        if not self._rate_limiter.try_acquire_action_slot(address.id):
            raise TransientError("the chat's rate limit is reached")

    async def send_live_update(
        self, address: Address, outgoing: Outgoing, replaced_id: str | None
    ) -> str | None:
        if not self._rate_limiter.try_acquire_live_slot(address.id):
            return None
        # It quotes Claude's tool calls.
        part = self.render_parts(replace(outgoing, from_claude=True))[-1]
        try:
            async with self.translate_errors(address, live=True):
                return await self._send_part_request(address, part, replaced_id)
        except RejectedError as error:
            if "not modified" in str(error):
                return replaced_id
            raise

    async def delete_message(self, address: Address, message_id: str) -> None:
        async with self.translate_errors(address, live=True):
            await self.bot.delete_message(int(address.id), int(message_id))

    async def set_menu(self, chat: Address, commands: Mapping[str, str]) -> None:
        menu = [BotCommand(command=name, description=text) for name, text in commands.items()]
        scope = BotCommandScopeChat(chat_id=int(chat.id))
        async with self.translate_errors(chat, live=True):
            await (
                self.bot.set_my_commands(menu, scope)
                if menu
                else self.bot.delete_my_commands(scope)
            )
