"""The callbacks of a channel other than its messages. `Router` adds those."""

import time

import anyio
import structlog

from adapters.contract import Channel
from bridge import clock
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from config.address import Address
from stores import bindings, conversations, inbox, key_values, outbox

log = structlog.get_logger()


class ChannelStateReceiver:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.db = bridge, bridge.db

    async def flush_messages(self) -> None:
        await anyio.to_thread.run_sync(self.db.sync_to_disk)

    def record_heartbeat(self, channel: Channel) -> None:
        now, key = time.time(), f"heard:{channel.name}"
        first, self.bridge.last_contact_times[channel.name] = (
            channel.name not in self.bridge.last_contact_times,
            now,
        )
        last = key_values.get_value(self.db, key) or 0
        if not first and now - last < min(600, channel.retention_seconds / 5):
            return
        with self.db.open_transaction():
            key_values.set_value(self.db, key, now)
            key_values.set_value(self.db, f"link:{channel.name}", channel.pairing_link_prefix)
            if not last or now - last <= channel.retention_seconds:
                return
            for user in bindings.list_bindings(self.db):
                if user.is_owner and user.chat.channel == channel.name:
                    lost = clock.format_time(
                        self.db, user.user_name, now - channel.retention_seconds
                    )
                    line = (
                        f"I was away for {clock.format_duration(now - last)}. "
                        f"Anything that you sent "
                    )
                    enqueue_message(
                        self.db,
                        user.chat,
                        f"{line}before {lost} has expired: send it again.",
                        unprompted_for=user.user_name,
                    )

    def migrate_chat(self, old: Address, new: Address) -> None:
        settings = self.bridge.settings
        is_named = old in settings.chats or old in settings.allowlisted_groups
        with self.db.open_transaction():
            # The channel reports it twice.
            if is_named and not key_values.get_value(self.db, f"moved:{old}"):
                key_values.set_value(self.db, f"moved:{old}", True)
                line = f"The group {old.id} is now {new.id}. Change its id in the settings."
                log.warning(line)
                if home := next(iter(bindings.get_home_chats(self.db).values()), None):
                    enqueue_message(self.db, home, line)
            conversations.migrate_chat_address(self.db, old, new)
            if old in settings.chats:  # its policy would be lost, so it stays disabled
                bindings.set_group_visibility(self.db, new, None)
            elif old in settings.allowlisted_groups and not bindings.get_group_visibility(
                self.db, new
            ):
                bindings.set_group_visibility(self.db, new, "public")

    async def wait_until_idle(self, address: Address) -> None:
        while self._is_busy(address):
            await self.bridge.changed.wait_for_notification(0.1)

    def _is_busy(self, address: Address) -> bool:
        conversation_ids = set(conversations.list_ids_by_address(self.db, address))
        due = (
            p for p in inbox.list_queue_heads(self.db) if not p.retry_reason or p.state == "running"
        )
        return (
            any(prompt.conversation in conversation_ids for prompt in due)
            or any(
                outbox_message.address == address
                for outbox_message in outbox.list_queue_heads(self.db)
            )
            or bool(inbox.list_unfinished_prompts(self.db, None))
        )
