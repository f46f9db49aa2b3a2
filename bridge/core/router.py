"""Authenticates the sender, then stores the message or runs the command."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from adapters.contract import Incoming, Quote, StorageUnavailableError
from bridge.core import access, commands, intake, pairing
from bridge.core.cards import typed_answers
from bridge.core.channel_state import ChannelStateReceiver
from bridge.core.commands import CommandResolver, Request
from bridge.core.malformed_rows import quarantine_malformed_rows, retry_after_quarantine
from bridge.core.prompt_content import INCOMING_ADAPTER
from bridge.core.runtime import STORAGE_ERRORS
from bridge.registry import Extension
from config.errors import UserError
from stores import bindings, conversations, groups, inbox, outbox

OMITTED_QUOTE = Quote(
    "the message that this one replies to",
    "[Omitted, since its sender is not paired. It can be pasted or forwarded instead.]",
    is_from_chat=True,
)


@dataclass(frozen=True)
class GroupMessageObserver(Extension):
    """Gets each message and edit of a bound sender in an enabled group, addressed or not.

    The last argument is the message's `ref` in the inbox. A redelivery calls it again.
    """

    observe: Callable[[Request, str], None]


class Router(ChannelStateReceiver):
    def receive_message(self, incoming: Incoming) -> str | None:
        try:
            return retry_after_quarantine(self.db, partial(self._handle_message, incoming))
        except STORAGE_ERRORS as error:
            raise StorageUnavailableError(str(error)) from error

    def _handle_message(self, incoming: Incoming) -> str | None:
        request = self._authenticate_sender(incoming)
        if request and request.chat_access in ("private", "public") and not incoming.tapped:
            for observer in self.bridge.registry.get_all(GroupMessageObserver):
                observer.observe(request, intake.build_ref(incoming))
        if not (request and self._is_for_bot(request)):
            self._track_group_message(incoming)
            return self._try_pairing(incoming)
        known = inbox.find_prompt_by_ref(self.db, intake.build_ref(incoming))
        if known and not incoming.edited:
            return ""
        try:
            with self.db.open_transaction():
                outbox.reset_retry_delay(self.db, incoming.address)
                if incoming.edited:
                    intake.apply_edit(request, known)
                else:
                    for resolver in self.bridge.registry.get_all(CommandResolver):
                        request = resolver.resolve(request)
                    self._route_request(request)
        except sqlite3.OperationalError:
            raise  # not stored, so the channel must not confirm it
        except Exception as error:
            if not isinstance(error, UserError) and quarantine_malformed_rows(self.db):
                return self._handle_message(incoming)
            with self.db.open_transaction():
                if not known:
                    intake.store_prompt(request, "command", None, state="done")
                request.report_error(error)
        return request.acknowledgement

    def _track_group_message(self, incoming: Incoming) -> None:
        """Record the newest message's id: a later typed "yes" may be a reply to its sender."""
        if incoming.private or incoming.tapped or incoming.edited or not incoming.message:
            return
        if access.get_group_access(self.db, self.bridge.settings, incoming.address) == "private":
            self.bridge.last_group_messages[incoming.address] = incoming.message

    def _authenticate_sender(self, incoming: Incoming) -> Request | None:
        user = bindings.find_binding(self.db, incoming.sender)
        if not user:
            return None
        chat_access: access.ChatAccess = "direct"
        if not incoming.private:
            chat_access = access.get_group_access(self.db, self.bridge.settings, incoming.address)
        command, argument = commands.parse_command(self.bridge.registry, incoming.text)
        if chat_access == "off" and not (command and command.works_when_disabled and user.is_owner):
            return None
        incoming = self._omit_unpaired_quote(incoming)
        return Request(self.bridge, incoming, user, chat_access, command, argument)

    def _omit_unpaired_quote(self, incoming: Incoming) -> Incoming:
        """Remove the replied-to message's text and files if its sender is not paired."""
        if not incoming.quoted_sender or bindings.find_binding(self.db, incoming.quoted_sender):
            return incoming
        quotes = tuple(OMITTED_QUOTE if each.is_from_chat else each for each in incoming.quotes)
        attachments = tuple(each for each in incoming.attachments if not each.quoted)
        return replace(incoming, quotes=quotes, attachments=attachments, quoted_sender=None)

    def _is_for_bot(self, request: Request) -> bool:
        incoming = request.message
        if request.chat_access == "direct" or incoming.addressed or request.command:
            return True
        if request.chat_access == "private" and not groups.is_mention_only(
            self.db, incoming.address.chat
        ):
            return True
        # Only one part of an album or a split paste mentions the bot.
        scope = access.get_session_scope(request.user, request.chat_access)
        current = conversations.find_current_conversation(self.db, incoming.address, scope)
        waiting = inbox.list_unfinished_prompts(self.db, current.id) if current else []
        return bool(waiting) and intake.is_continuation(self.db, waiting[-1], incoming)

    def _try_pairing(self, incoming: Incoming) -> str | None:
        if not incoming.private or not incoming.text.startswith("/"):
            return None
        with self.db.open_transaction():
            if not (
                pairing.redeem_code(self.db, incoming)
                and (request := self._authenticate_sender(incoming))
            ):
                return None
            intake.store_prompt(request, "command", None, state="done")
            send_welcome(request)
        return ""

    def _route_request(self, request: Request) -> None:
        if request.command:
            stored = intake.store_prompt(request, "command", None, state="running")
            commands.run_command(request, stored)
        elif request.message.tapped:
            raise UserError("That button no longer works.")
        elif not (request.message.text or request.message.quotes or request.message.attachments):
            raise UserError("I can't read that kind of message. Send it as text, or as a file.")
        elif typed_answers.apply_typed_answer(request):
            intake.store_prompt(request, "command", None, state="done")
        else:
            intake.enqueue_request(request)
            self._track_group_message(request.message)

    def resume_interrupted_commands(self) -> None:
        """Rerun, once, each async command that the previous stop interrupted."""
        for stored in inbox.list_unfinished_prompts(self.db, None):
            request = self._authenticate_sender(INCOMING_ADAPTER.validate_python(stored.data))
            inbox.update_prompt(self.db, stored.id, crashes=stored.crashes + 1)
            if request and request.command and not stored.crashes:
                with suppress(UserError):  # its sender is no longer an owner
                    commands.run_command(request, stored)
                    continue
            inbox.transition_prompt(self.db, stored.id, "dropped")
            if request:
                request.send_reply("I was stopped while running that command. Try it again.")


def send_welcome(request: Request) -> None:
    name, directory = request.bridge.settings.assistant_name, request.conversation.project
    if request.user.is_owner:
        line = (
            t"I work in {directory:code}, and I ask before I run a command or change anything else."
        )
    else:
        line = t"You are a member, so an owner approves what I do for you."
    request.send_reply(t"You're paired. I'm {name}. {line}\n\nWrite me a message, or see /help.")
