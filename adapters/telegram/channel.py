"""The Telegram channel. This module receives updates, and the base classes send."""

from contextlib import suppress
from pathlib import Path

import anyio
import structlog
from aiogram.methods import EditMessageText, SendMessage
from anyio.abc import TaskGroup

from adapters.contract import Attachment, Channel, FileTooLargeError, MessageReceiver, RejectedError
from adapters.telegram import bot_settings, inbound, miniapp, polling, raw_methods
from adapters.telegram.api import NETWORK_ERRORS, TRANSFER_TIMEOUT_SECONDS
from adapters.telegram.downloads import download_file
from adapters.telegram.inbound import BotIdentity, Json
from adapters.telegram.live import LiveUpdates
from adapters.telegram.topics import TopicsAndPolls
from config.address import Address
from config.settings import Settings

PRIVACY_MODE_HINT = (
    "Make me an admin here, if I am not one. Otherwise Telegram shows me only commands and "
    "replies to me, and not even mentions."
)
log = structlog.get_logger()


class Telegram(LiveUpdates, TopicsAndPolls):
    retention_seconds = 24 * 3600
    supports_web_apps = True
    supports_topics = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._identity = BotIdentity(self.bot.id, "")
        if settings.telegram_api_url:  # only the server knows whether it runs with `--local`
            self.max_download_bytes = 4000 * 2**20

    async def receive_messages(self, receiver: MessageReceiver) -> None:
        self._receiver = receiver
        try:
            async with anyio.create_task_group() as tasks:
                for method in (SendMessage, EditMessageText):  # or the first reply would wait
                    tasks.start_soon(raw_methods.load_method, method)
                await polling.poll_updates(
                    self.bot,
                    self._set_identity,
                    lambda updates: self._handle_updates(updates, receiver, tasks),
                )
        finally:
            with anyio.CancelScope(shield=True):
                await (await self.bot.session.create_session()).close()  # type: ignore[attr-defined]

    def _set_identity(self, user: Json) -> None:
        self._identity = BotIdentity(user["id"], user["username"])
        self.pairing_link_prefix = f"https://t.me/{self._identity.username}?start="
        self.group_setup_hint = "" if user.get("can_read_all_group_messages") else PRIVACY_MODE_HINT
        log.info("Connected to Telegram", bot=self._identity.username)
        if self._receiver:
            self._receiver.record_heartbeat(self)

    async def _handle_updates(
        self, updates: list[Json], receiver: MessageReceiver, tasks: TaskGroup
    ) -> None:
        for update in updates:
            try:
                if id_change := inbound.parse_id_change(update):
                    receiver.migrate_chat(*id_change)
                incoming = inbound.parse_update(update, self._identity)
            except KeyError, TypeError, ValueError, AttributeError:
                log.debug("Skipped a malformed Telegram update", update=update["update_id"])
                continue
            if incoming and (acknowledgement := receiver.receive_message(incoming)) is not None:
                self._rate_limiter.refund_reply_tokens(incoming.address.id)
                if incoming.tapped:
                    tasks.start_soon(
                        self._answer_callback_query, update["callback_query"]["id"], acknowledgement
                    )
        receiver.record_heartbeat(self)
        if updates:
            await receiver.flush_messages()  # the next poll acknowledges them

    async def _answer_callback_query(self, query_id: str, text: str) -> None:
        with suppress(*NETWORK_ERRORS):  # a callback query from before a restart has expired
            await self.bot.answer_callback_query(query_id, text[:200] or None)

    async def enable_group_messages(self) -> None:
        await bot_settings.enable_settings(self.bot, bot_settings.GROUP_SETTINGS)

    async def enable_private_topics(self) -> None:
        await bot_settings.enable_settings(self.bot, bot_settings.TOPIC_SETTINGS)

    def authenticate_app_user(self, launch_data: str) -> Address | None:
        user_id = miniapp.verify_init_data(self.bot.token, launch_data)
        return Address(self.name, user_id) if user_id else None

    async def download_attachment(self, attachment: Attachment, destination: Path) -> None:
        try:
            async with self.translate_errors(Address(self.name, "files")):
                file = await self.bot.get_file(
                    attachment.ref, request_timeout=TRANSFER_TIMEOUT_SECONDS
                )
                await download_file(self.bot, file.file_path or "", destination)
        except RejectedError as error:
            if "too big" in str(error):
                raise FileTooLargeError(attachment.size, Channel.max_download_bytes) from None
            raise
