"""Chat commands. A feature declares its own with `@declare_command`.

The registry feeds /help, the bot's menu and the docs. A button is a command too.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from string.templatelib import Template
from typing import Any, Literal

import structlog

from adapters.contract import Buttons, File, Incoming
from bridge.core import access
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.conversations import Conversation
from bridge.domain.prompts import Prompt
from bridge.markup import Markdown, format_code, truncate_text
from bridge.registry import Extension, Registry
from config.errors import UserError
from stores import conversations, inbox, outbox
from stores.bindings import Binding
from stores.database import Database

SECTIONS = ("Conversation", "Approvals", "Projects", "Memory", "Schedules", "Access")
# `owner` requires a chat that only owners read. `owner anywhere` also allows a public group.
Audience = Literal["owner", "owner anywhere", "anyone"]
MAX_ID_DIGITS = 18  # a larger id overflows SQLite's integers
log = structlog.get_logger()


@dataclass(frozen=True)
class Command(Extension):
    section: str | None  # None hides it from the listings: it serves a button
    usage: str
    summary: str
    audience: Audience
    works_when_disabled: bool  # an owner can use it in a group where the bot is disabled
    forwards_input: bool  # its text and files become a message for Claude
    handler: Callable[[Request], Any]

    def is_available_to(self, user: Binding, chat_access: access.ChatAccess) -> bool:
        in_private = self.works_when_disabled or chat_access in ("direct", "private")
        is_owners = user.is_owner and (in_private or self.audience == "owner anywhere")
        return self.audience == "anyone" or is_owners


@dataclass
class Request:
    """A message from a bound sender, in a chat where they have access."""

    bridge: Bridge
    message: Incoming
    user: Binding
    chat_access: access.ChatAccess
    command: Command | None
    argument: str
    acknowledgement: str = ""  # shown briefly after a tap

    @property
    def db(self) -> Database:
        return self.bridge.db

    @property
    def actor(self) -> str:
        return self.message.sender_name

    @cached_property
    def conversation(self) -> Conversation:
        """The chat's current conversation, or the one that wrote the replied-to message."""
        settings, address = self.bridge.settings, self.message.address
        current = access.get_or_create_conversation(
            self.db, settings, address, self.user, self.chat_access
        )
        if current.is_shared and self.user.is_owner:  # a command's cards and runs are theirs
            current = replace(current, owner=self.user.user_name)
        # A guest's other conversations are in directories that the settings have revoked.
        if self.command or current.guest or not self.message.reply_to:
            return current
        replied_to = outbox.find_message_by_message_id(self.db, address, self.message.reply_to)
        author_id = replied_to and replied_to.conversation
        author = conversations.find_conversation(self.db, author_id or 0)
        location = (address, current.session_scope)
        if not (author and author.is_chat and (author.address, author.session_scope) == location):
            return current
        return author if access.is_trusted(self.db, settings, author) else current

    def send_reply(
        self, text: Template | str, buttons: Buttons = (), file: File | None = None
    ) -> None:
        enqueue_message(
            self.db, self.message.address, text, buttons=buttons, file=file, urgent=True
        )

    def reply_privately(self, text: Template | str, buttons: Buttons = ()) -> None:
        """Reply to the sender alone. From a group, the message is addressed to their private chat.

        A channel may show it in the group instead, only to them, so no failure can make it public.
        """
        if self.chat_access == "direct":
            return self.send_reply(text, buttons)
        options: dict[str, Any] = {"buttons": buttons, "ephemeral_in": self.message.address}
        return enqueue_message(self.db, self.user.chat, text, urgent=True, **options)

    def reply_in_place(self, text: Template | str, buttons: Buttons = ()) -> None:
        """Reply, or after a tap, replace the message that had the button."""
        tapped = self.message.message if self.message.tapped else None
        enqueue_message(
            self.db, self.message.address, text, buttons=buttons, message=tapped, urgent=True
        )

    def report_error(self, error: Exception, *, late: bool = False) -> None:
        line = str(error)
        if not isinstance(error, UserError):
            address = str(self.message.address)
            log.error("A message could not be handled.", exc_info=error, to=address)
            line = "Something went wrong on my side, and the log says what. Try that again."
        if self.message.tapped and not late:
            self.acknowledgement = line
        else:
            self.send_reply(t"{line}")


def declare_command(
    name: str,
    section: str | None,
    usage: str = "",
    *,
    audience: Audience = "owner",
    turns_on: bool = False,
    forwards_input: bool = False,
) -> Callable[[Callable[[Request], Any]], Command]:
    """Declare a handler, whose docstring's first line is its summary.

    A plain function runs once, in the transaction that stores the message. An async one runs as a
    task, and once more after a crash. Either may raise UserError.
    """

    def build_extension(handler: Callable[[Request], Any]) -> Command:
        summary = (inspect.getdoc(handler) or "").partition("\n")[0]
        return Command(name, section, usage, summary, audience, turns_on, forwards_input, handler)

    return build_extension


@dataclass(frozen=True)
class CommandResolver(Extension):
    """Resolves a request that names no registered command. It may raise UserError."""

    resolve: Callable[[Request], Request]


def list_commands(registry: Registry) -> list[Command]:
    declared = registry.get_all(Command)
    return [each for section in SECTIONS for each in declared if each.section == section]


def parse_command(registry: Registry, text: str) -> tuple[Command | None, str]:
    """Return the command that `text` invokes, and its argument. `/etc/hosts` invokes none."""
    called = re.fullmatch(r"\s*/([A-Za-z_]+)(\s.*|(?<=/login)\d.*)?", text, re.DOTALL)
    if not called:
        return None, ""
    return registry.find_extension(Command, called[1].lower()), (called[2] or "").strip()


def parse_id(text: str) -> int:
    """Parse the row id in a button's argument. Return 0, which no row has, if it is invalid."""
    return int(text) if text.isdecimal() and len(text) <= MAX_ID_DIGITS else 0


def run_command(request: Request, stored: Prompt) -> None:
    assert request.command
    handler = request.command.handler
    if not request.command.is_available_to(request.user, request.chat_access):
        if request.user.is_owner:
            raise UserError("Others can read this group, so ask me that in private.")
        raise UserError("Only an owner can do that.")

    async def run_async_handler() -> None:
        structlog.contextvars.bind_contextvars(to=str(request.message.address))
        try:
            await handler(request)
        except Exception as error:
            await request.bridge.commit_with_retry(partial(request.report_error, error, late=True))
        await request.bridge.commit_with_retry(
            partial(inbox.transition_prompt, request.db, stored.id, "done")
        )

    if inspect.iscoroutinefunction(handler):
        request.bridge.spawn_task(run_async_handler)
    else:
        handler(request)
        inbox.transition_prompt(request.db, stored.id, "done")
    _report_unused_input(request, request.command)


def _report_unused_input(request: Request, called: Command) -> None:
    message = request.message
    if message.tapped or called.forwards_input or not called.section:
        return
    if request.argument and not called.usage:
        unused = format_code(truncate_text(request.argument, 200))
    elif any(not file.quoted for file in message.attachments):
        unused = Markdown("the file")
    else:
        return
    request.send_reply(t"/{called.name} does not use {unused}. Send it by itself for Claude.")
