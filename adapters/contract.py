"""The interface between the bridge and a channel. All outgoing text is Markdown."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from config.address import Address
from config.errors import UserError

MessagePart = dict[str, Any]  # one message in a channel's native format, JSON-serializable
ButtonStyle = Literal["success", "danger"]


@dataclass(frozen=True)
class Attachment:
    kind: Literal["photo", "document", "video", "voice", "audio"]
    ref: str
    name: str = ""  # untrusted input: never use it as a path
    size: int = 0
    mime: str = ""
    quoted: bool = False  # from a forwarded or replied-to message


@dataclass(frozen=True)
class Quote:
    """Text that the sender did not write, such as a forwarded or replied-to message."""

    label: str
    text: str
    is_from_chat: bool = False  # an earlier message of this chat, so it is not journalled again


@dataclass(frozen=True)
class Incoming:
    """A received message. Empty `text`, `quotes` and `attachments` mean that it is unreadable."""

    ref: str  # idempotency key: unique in the channel, and unchanged on redelivery
    address: Address
    sender: Address
    sender_name: str
    text: str
    sent_at: float
    message: str = ""  # its id in the chat; for a tap, the id of the message with the button
    reply_to: str = ""  # the id of the message that it replies to
    private: bool = True
    addressed: bool = True  # in a group: a mention of the bot, a reply to it, or a command
    tapped: bool = False  # `text` is a button's command
    edited: bool = False  # `ref` identifies the original message
    fragment: bool = False  # more may follow immediately: an album, a forward, a split paste
    quotes: tuple[Quote, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    quoted_sender: Address | None = None  # of the quoted message from this chat, unless the bot's
    chat_title: str = ""  # a group's
    topic_title: str = ""


@dataclass(frozen=True)
class Button:
    label: str
    command: str  # a tap runs it as if the user had typed it; at most 64 bytes
    app: str = ""  # if the channel `supports_web_apps`, a tap opens this HTTPS URL instead
    style: ButtonStyle | None = None  # green or red, where the channel has colours


FileKind = Literal["document", "photo", "voice"]


@dataclass(frozen=True)
class File:
    path: Path
    name: str
    kind: FileKind = "document"


@dataclass(frozen=True)
class Mention:
    user_id: str  # a sender's id in the message's channel
    name: str


Buttons = Sequence[Sequence[Button]]


@dataclass(frozen=True)
class Outgoing:
    text: str
    buttons: Buttons = ()
    file: File | None = None
    silent: bool = False
    reply_to: str = ""
    from_claude: bool = False  # a command, mention or file name in it must not become a link
    # For a private chat's message: a group where it may appear instead, visible only to that user.
    ephemeral_in: Address | None = None
    mention: Mention | None = None  # precedes the text, and notifies that user in a group


class TransientError(Exception):
    """A transient failure. `retry_after_seconds` is the retry delay, if one is known."""

    def __init__(self, reason: str, retry_after_seconds: float | None = None) -> None:
        super().__init__(reason)
        self.retry_after_seconds = retry_after_seconds


class RateLimitError(TransientError):
    """The service's rate limit was exceeded. The message itself may be valid."""


class StorageUnavailableError(Exception):
    """The bridge cannot store an incoming message now, so the channel must not acknowledge it."""

    def __str__(self) -> str:
        return f"the bridge's database cannot be written ({super().__str__()})"


class RejectedError(UserError):
    """A permanent failure: the service rejects the request, and a retry cannot succeed."""


class TopicDeletedError(RejectedError):
    pass


class FileTooLargeError(RejectedError):
    def __init__(self, size_bytes: int, limit_bytes: int) -> None:
        size_text = f"{math.ceil(size_bytes / 1e6):,} MB" if size_bytes > limit_bytes else "too big"
        super().__init__(
            f"That file is {size_text}, and I can fetch {limit_bytes // 10**6:,} MB at most here. "
            "Send a link, or split it."
        )


class MessageReceiver(Protocol):
    """The callbacks through which a channel reports to the bridge."""

    def receive_message(self, incoming: Incoming) -> str | None:
        """Store `incoming`, or raise. Acknowledge it to the service only after `flush_messages`.

        Return None if the message is ignored: its sender must get no response of any kind.
        Otherwise return a short acknowledgement text for a tap, which may be empty.
        """

    async def flush_messages(self) -> None:
        """Wait until every stored message is durable on disk."""

    def record_heartbeat(self, channel: Channel) -> None:
        """Record that `channel` is connected. Call it after each successful poll or ping."""

    def migrate_chat(self, old: Address, new: Address) -> None:
        """Update the stored state of a chat whose id has changed."""

    async def wait_until_idle(self, address: Address) -> None:
        """Wait until `address` has no running work and no pending output."""


class Channel(ABC):
    name: str
    pairing_link_prefix = ""  # with a pairing code appended, a deep link that logs the user in
    retention_seconds = float("inf")  # how long the service retains an undelivered message
    max_download_bytes = 20_000_000
    max_upload_bytes = 50_000_000
    supports_web_apps = False  # in a private chat, a button can open an authenticated web page
    supports_topics = False  # whether the bot can create topics
    group_setup_hint = ""  # the setup that a group needs before the bot receives its messages

    @abstractmethod
    async def receive_messages(self, receiver: MessageReceiver) -> None:
        """Pass messages to `receiver` until cancelled. If this returns, the bridge stops."""

    @abstractmethod
    def render_parts(self, outgoing: Outgoing) -> list[MessagePart]:
        """Render `outgoing` as messages that the service accepts, with the buttons on the last."""

    @abstractmethod
    async def send_part(
        self, address: Address, part: MessagePart, replaced_id: str | None = None
    ) -> str:
        """Send `part`, or edit the message `replaced_id` to it, and return the message id.

        Raise TransientError or RejectedError on failure.
        """

    def is_message_before(self, message_id: str, other_id: str) -> bool:
        """Return whether `message_id` precedes `other_id` in a chat. Timestamps are too coarse."""
        return float(message_id) < float(other_id)

    def authenticate_app_user(self, launch_data: str) -> Address | None:
        """Return the user who opened a web app, if `launch_data` is signed and recent."""
        return None

    async def download_attachment(self, attachment: Attachment, destination: Path) -> None:
        raise RejectedError("I can't fetch files here.")

    async def enable_group_messages(self) -> None:
        """Ask the service for all messages of the groups that the bot joins from now on."""
        return

    async def enable_private_topics(self) -> None:
        """Turn on topics in the bot's private chats, if the service lets a bot do that."""
        return

    async def create_topic(self, chat: Address, name: str) -> Address:
        raise RejectedError("This chat has no topics.")

    async def rename_topic(self, topic: Address, name: str) -> None:
        """Rename `topic`. Like `set_topic_closed`, raise TopicDeletedError if it was deleted."""
        raise RejectedError("This chat has no topics.")

    async def set_topic_closed(self, topic: Address, *, closed: bool) -> None:
        raise RejectedError("This chat has no topics.")

    async def open_poll(
        self, address: Address, question: str, options: Sequence[str], *, several: bool
    ) -> str:
        raise RejectedError("This chat has no polls.")

    async def close_poll(self, address: Address, message_id: str) -> dict[str, int]:
        """Stop the poll, and return the vote count of each option."""
        raise RejectedError("This chat has no polls.")

    # Live updates are best effort, and never delay `send_part`. They raise the same errors.

    async def acknowledge_message(self, address: Address, message_id: str) -> None:
        """Show the sender that `message_id` was received."""
        return

    async def send_typing_indicator(self, address: Address) -> None:
        return

    async def send_draft(self, address: Address, draft_id: int, text: str) -> bool:
        """Stream a partial answer. Return False if the chat has no native drafts."""
        return False

    async def send_live_update(
        self, address: Address, outgoing: Outgoing, replaced_id: str | None
    ) -> str | None:
        """Send or edit one message, and return its id. Return None if it is rate-limited."""
        return None

    async def delete_message(self, address: Address, message_id: str) -> None:
        return

    async def set_menu(self, chat: Address, commands: Mapping[str, str]) -> None:
        """Set the command menu of one private chat. `commands` maps names to summaries."""
        return


def arrange_buttons(buttons: Sequence[Button], column_count: int) -> Buttons:
    """Arrange `buttons` in rows, omitting those whose command exceeds 64 bytes."""
    valid_buttons = [button for button in buttons if len(button.command.encode()) <= 64]
    return [
        valid_buttons[start : start + column_count]
        for start in range(0, len(valid_buttons), column_count)
    ]


def compute_backoff_seconds(failure_count: int) -> float:
    """Return the retry delay in seconds: exponential backoff with jitter, capped at 60."""
    return min(60.0, 0.25 * 2.0 ** min(failure_count, 10)) * random.uniform(0.5, 1)
