"""A strict fake of Bot API 10.5, with fault injection.

It rejects what Telegram rejects and keeps updates until they are confirmed. The limits and errors
come from the Bot API reference and the server's source.
"""

import itertools
import json
import re
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import anyio
from aiohttp import web

from bridge.core.runtime import Signal
from tests.fakes.server import serve_app

TOKEN = "7000000001:fake-token-for-the-loopback-tests"
BOT = {"id": 7000000001, "is_bot": True, "first_name": "Bridge", "username": "pocket_bot"}
BOT_CAPABILITIES = (
    "can_join_groups",
    "can_read_all_group_messages",
    "supports_guest_queries",
    "supports_inline_queries",
    "needs_inline_query_location",
    "can_connect_to_business",
    "has_main_web_app",
    "has_topics_enabled",
    "allows_users_to_create_topics",
    "has_topic_sidebar",
    "can_manage_bots",
    "supports_join_request_queries",
)
JSON_FIELDS = {"entities", "caption_entities", "reply_markup", "reply_parameters", "commands"}
JSON_FIELDS |= {"link_preview_options", "reaction", "scope", "options", "rich_message"}
JSON_FIELDS |= {"allowed_updates", "menu_button", "disable_notification", "can_stop"}
JSON_FIELDS |= {"ephemeral_message_parameters"}
NEWER_METHODS = {"deleteEphemeralMessage", "setMySettings"}
NEWER_FIELDS = {"ephemeral_message_parameters", "receiver_user_id"}
EMPHASIS_TYPES = {"bold", "italic", "underline", "strikethrough", "spoiler"}
ENTITY_TYPES = EMPHASIS_TYPES | {"code", "pre", "text_link", "blockquote", "expandable_blockquote"}
ENTITY_TYPES |= {"text_mention", "date_time"}


class Rejected(Exception):
    def __init__(self, description, code=400, **parameters):
        self.description = f"Bad Request: {description}" if code == 400 else description
        self.code, self.parameters = code, parameters


def make_rate_limit_error(seconds=1):
    return Rejected(f"Too Many Requests: retry after {seconds}", 429, retry_after=seconds)


BAD_GATEWAY = "HTTP 502 with an HTML body"
DROP_BEFORE = "the connection drops before the call takes effect"
DROP_AFTER = "the connection drops after the call takes effect"
HANG = "the server never responds"


def count_utf16_units(text):
    return len(text.encode("utf-16-le")) // 2


def check_text(text, entities, limit=4096):
    if count_utf16_units(text) > limit:
        raise Rejected("message is too long")
    if len(entities) > 100:
        raise Rejected("too many entities")  # the real API silently drops the excess
    encoded = text.encode("utf-16-le")
    for entity in entities:
        start, end = entity["offset"], entity["offset"] + entity["length"]
        if entity["type"] not in ENTITY_TYPES or not 0 <= start < end <= count_utf16_units(text):
            raise Rejected(f"can't parse entities: {entity}")
        try:
            encoded[2 * start : 2 * end].decode("utf-16-le")
        except UnicodeDecodeError:
            raise Rejected("entity ends in a middle of a UTF-16 symbol") from None
        if entity["type"] == "text_link" and not re.match(r"https?://[^/.]+\.", entity["url"]):
            raise Rejected(f"entity URL '{entity['url']}' is invalid")
    for a, b in itertools.combinations(entities, 2):
        (a0, a1), (b0, b1) = ((e["offset"], e["offset"] + e["length"]) for e in (a, b))
        kinds = {a["type"], b["type"]}
        is_code_in_style = kinds & {"code", "pre"} and "blockquote" not in kinds
        if a0 < b1 and b0 < a1 and (is_code_in_style or len(kinds) == 1):
            raise Rejected(f"can't parse entities: {a} overlaps {b}")


def extract_rich_text(part, depth=0):
    """Validate `part` of a rich message and return its text, one line per block or table row."""
    if depth > 16:
        raise Rejected("RICH_MESSAGE_DEPTH_INVALID: nested too long")
    match part:
        case str():
            return part
        case list():
            return "".join(extract_rich_text(child, depth) for child in part)
        case {"type": "table", "cells": rows}:
            if any(not 1 <= len(row) <= 20 for row in rows):
                raise Rejected("RICH_MESSAGE_TABLE_INVALID: a row is empty or too long")
            lines = (" | ".join(extract_rich_text(cell, depth + 1) for cell in row) for row in rows)
            return "\n".join(lines) + "\n"
        case {"align": "left" | "center" | "right", "valign": "top" | "middle" | "bottom"}:
            return extract_rich_text(part.get("text", ""), depth)
        case {"type": "blockquote", "blocks": blocks}:
            return extract_rich_text(blocks, depth + 1)
        case {"type": "paragraph" | "pre", "text": text} if text:
            return extract_rich_text(text, depth + 1) + "\n"
        case {"type": "url", "text": text, "url": url} if re.match(r"https?://[^/.]+\.", url):
            return extract_rich_text(text, depth + 1)
        case {"type": kind, "text": text} if kind in EMPHASIS_TYPES | {"code"}:
            return extract_rich_text(text, depth + 1)
    raise Rejected(f"can't parse rich entity: {part}")


def check_blocks(blocks):
    text = extract_rich_text(blocks)
    nested_count = sum(len(block.get("cells", block.get("blocks", ()))) for block in blocks)
    if not blocks:
        raise Rejected("RICH_MESSAGE_EMPTY: it is empty")
    if len(text) > 32768 or len(blocks) + nested_count > 500:
        raise Rejected("RICH_MESSAGE_TEXT_TOO_LONG: too long")


@dataclass
class SentMessage:
    """The current state of a message that the bot sent."""

    id: int
    chat: int
    topic: int | None
    method: str
    fields: dict
    at: float = field(default_factory=time.perf_counter)
    versions: list = field(default_factory=list)  # the text before each edit
    deleted: bool = False

    def __post_init__(self):
        # A progress message is sent only if the turn is slow, so tests treat it separately.
        self.is_live = self.silent and ("Stop" in self.buttons or self.text == "…")

    @property
    def text(self):
        return (
            self.fields.get("text") or self.fields.get("caption") or extract_rich_text(self.blocks)
        )

    @property
    def blocks(self):
        return self.fields.get("rich_message", {}).get("blocks", [])

    @property
    def entities(self):
        return self.fields.get("entities") or self.fields.get("caption_entities") or []

    @property
    def silent(self):
        return bool(self.fields.get("disable_notification"))

    @property
    def buttons(self):
        rows = (self.fields.get("reply_markup") or {}).get("inline_keyboard", [])
        return {button["text"]: button.get("callback_data") for row in rows for button in row}

    @property
    def file(self):
        """The uploaded file's name and bytes."""
        return self.fields.get("upload")

    def get_styled_texts(self, kind):
        encoded = self.text.encode("utf-16-le")
        spans = ((e["offset"], e["length"]) for e in self.entities if e["type"] == kind)
        return [
            encoded[2 * offset : 2 * (offset + length)].decode("utf-16-le")
            for offset, length in spans
        ]


@dataclass
class ApiCall:
    method: str
    fields: dict
    at: float = field(default_factory=time.perf_counter)


class FakeTelegram:
    """Dispatches Bot API calls by method name. Add one with `telegram.methodName = handler`."""

    def __init__(self):
        self.url = ""
        self.calls = []
        self.sent = []
        self.updates = []  # not yet confirmed
        self.files = {}
        self.serves_files = True  # a self-hosted server has no `/file` route
        self.drafts = {}  # the current draft, by chat id
        self.menus = {}  # command names by chat id; None is the default scope
        self.webhook = ""
        self.blocked, self.migrated, self.deleted_topics = set(), {}, set()
        self.muted = set()  # groups where the bot lacks the right to send
        self.admin_groups = set()  # groups where the bot is an administrator
        self.ephemeral = []  # messages that one user sees; they are not in `sent`
        self.settings = dict.fromkeys(BOT_CAPABILITIES, False) | {"can_join_groups": True}
        self.is_outdated = False  # it lacks NEWER_METHODS, and ignores NEWER_FIELDS
        self.received = {}  # user messages, by id
        self.fault = lambda method, fields: None  # returns a Rejected, a fault constant or None
        self.latency = 0.0  # round-trip time in seconds
        self.violations = []  # invalid requests, which fail the test at teardown
        self.on_sent = lambda message: None
        self._message_ids, self._update_ids = itertools.count(1), itertools.count(1000)
        self._update_available = anyio.Event()
        self.request_handled = Signal()

    @asynccontextmanager
    async def run_server(self):
        app = web.Application(client_max_size=60_000_000)
        app.router.add_route("*", "/bot{token}/{method}", self._handle_request)
        app.router.add_get("/file/bot{token}/files/{id}", self._handle_download)
        async with serve_app(app) as self.url:
            yield self

    def push_update(self, **update):
        self.updates.append({"update_id": next(self._update_ids), **update})
        self._update_available.set()
        if "message_id" in (message := update.get("message") or {}):
            self.received[message["message_id"]] = message

    def migrate_group(self, sender, old_id, new_id):
        """Upgrade group `old_id` to supergroup `new_id`. Return both chats' service messages."""
        self.migrated[old_id] = new_id
        return [
            self.build_message(sender, new_id, migrate_from_chat_id=old_id),
            self.build_message(sender, old_id, migrate_to_chat_id=new_id),
        ]

    def build_message(self, sender, chat=None, topic=None, **fields):
        """Return a Bot API Message object from `sender`."""
        topic_fields = {"message_thread_id": topic, "is_topic_message": True} if topic else {}
        metadata = {"message_id": next(self._message_ids), "date": int(time.time()), "from": sender}
        return {
            **metadata,
            "chat": self._build_chat(chat or sender["id"]),
            **topic_fields,
            **fields,
        }

    def add_file(self, content, **fields):
        file_id = f"file{next(self._message_ids)}"
        self.files[file_id] = content
        return {"file_id": file_id, "file_unique_id": file_id, "file_size": len(content), **fields}

    def inject_faults(self, method, *faults):
        """Apply `faults` to the next calls of `method`, in order. None lets a call succeed."""
        pending_faults = list(faults)
        self.fault = lambda called_method, _: (
            pending_faults.pop(0) if called_method == method and pending_faults else None
        )

    def get_calls(self, method):
        return [call.fields for call in self.calls if call.method == method]

    def serialize_message(self, sent):
        fields = {"text": sent.text} if "text" in sent.fields else {}
        fields |= {"rich_message": {"blocks": sent.blocks}} if sent.blocks else {}
        return self.build_message(BOT, sent.chat, sent.topic, message_id=sent.id, **fields)

    @staticmethod
    def _build_chat(chat):
        return {"id": chat, "type": "private" if chat > 0 else "supergroup"}

    async def _handle_request(self, request):
        method, fields = request.match_info["method"], await self._read_fields(request)
        if self.latency:
            await anyio.sleep(self.latency / 2)
        self.calls.append(ApiCall(method, fields))
        fault = self.fault(method, fields)
        try:
            if request.match_info["token"] != TOKEN:
                raise Rejected("Unauthorized", 401)
            if isinstance(fault, Rejected):
                raise fault
            if fault is BAD_GATEWAY:
                return web.Response(
                    status=502, text="<h1>Bad Gateway</h1>", content_type="text/html"
                )
            if fault is HANG:
                await anyio.sleep(3600)
            result = None if fault is DROP_BEFORE else await self._dispatch_call(method, fields)
            response = web.json_response({"ok": True, "result": result})
        except Rejected as error:
            body = {"ok": False, "error_code": error.code, "description": error.description}
            body |= {"parameters": error.parameters} if error.parameters else {}
            response = web.json_response(body, status=error.code)
        self.request_handled.notify_waiters()
        if fault in (DROP_BEFORE, DROP_AFTER) and request.transport:
            request.transport.abort()
        if self.latency:
            await anyio.sleep(self.latency / 2)
        return response

    async def _read_fields(self, request):
        if request.content_type == "application/json":
            return await request.json()
        fields = dict(request.query)
        for name, value in (await request.post()).items():
            if isinstance(value, web.FileField):
                fields["upload"] = (value.filename, value.file.read())
            else:
                fields[name] = json.loads(value) if name in JSON_FIELDS else value
        return fields

    async def _dispatch_call(self, method, fields):
        handler = getattr(self, method, None)
        if not handler or (self.is_outdated and method in NEWER_METHODS):
            raise Rejected("Not Found", 404)
        if self.is_outdated:
            fields = {name: value for name, value in fields.items() if name not in NEWER_FIELDS}
        for name in {"chat_id", "message_id", "message_thread_id"} & fields.keys():
            fields[name] = int(fields[name])
        chat = fields.get("chat_id")
        if chat in self.blocked:
            raise Rejected("Forbidden: bot was blocked by the user", 403)
        if chat in self.migrated:
            description = "group chat was upgraded to a supergroup chat"
            raise Rejected(description, migrate_to_chat_id=self.migrated[chat])
        if chat in self.muted and method.startswith("send"):
            raise Rejected("not enough rights to send text messages to the chat")
        if fields.get("message_thread_id") in self.deleted_topics and method.startswith("send"):
            raise Rejected("message thread not found")
        try:
            result = handler(fields)
        except Rejected as error:
            if any(word in error.description for word in ("entit", "long", "BUTTON", "empty")):
                self.violations.append((method, error.description))
            raise
        return await result if hasattr(result, "__await__") else result

    async def _handle_download(self, request):
        if not self.serves_files:
            body = {"ok": False, "error_code": 404, "description": "Not Found"}
            return web.json_response(body, status=404)
        if self.fault("download", {}) or request.match_info["token"] != TOKEN:
            raise web.HTTPNotFound
        return web.Response(body=self.files[request.match_info["id"]])

    def getMe(self, _):
        return BOT | self.settings

    def setMySettings(self, fields):
        self.settings |= {name: fields[name] for name in fields.keys() & self.settings.keys()}
        return True

    def deleteEphemeralMessage(self, fields):
        if not 0 < int(fields["ephemeral_message_id"]) <= len(self.ephemeral):
            raise Rejected("message to delete not found")
        self.ephemeral[int(fields["ephemeral_message_id"]) - 1].deleted = True
        return True

    def _send_ephemeral(self, fields):
        """Without a tap or an ephemeral command to reply to, only an administrator may send one."""
        if fields["chat_id"] > 0:
            raise Rejected("ephemeral messages can be sent only to group and supergroup chats")
        if fields["chat_id"] not in self.admin_groups:
            raise Rejected("the bot is not an administrator of the chat")
        address = (fields["chat_id"], fields.get("message_thread_id"))
        self.ephemeral.append(SentMessage(0, *address, "sendMessage", dict(fields)))
        ephemeral_id = {"ephemeral_message_id": len(self.ephemeral)}
        return self.serialize_message(self.ephemeral[-1]) | ephemeral_id

    async def getUpdates(self, fields):
        if self.webhook:
            raise Rejected("Conflict: can't use getUpdates method while webhook is active", 409)
        offset = int(fields.get("offset") or 0)
        self.updates = [update for update in self.updates if update["update_id"] >= offset]
        if not self.updates:
            self._update_available = anyio.Event()
            with anyio.move_on_after(float(fields.get("timeout") or 0)):
                await self._update_available.wait()
        if kinds := fields.get("allowed_updates"):
            self.updates = [update for update in self.updates if update.keys() & set(kinds)]
        return self.updates[: int(fields.get("limit") or 100)]

    def getWebhookInfo(self, _):
        counts = {"pending_update_count": len(self.updates)}
        return {"url": self.webhook, "has_custom_certificate": False, **counts}

    def deleteWebhook(self, fields):
        self.webhook = ""
        if fields.get("drop_pending_updates") in (True, "true"):
            self.updates.clear()
        return True

    def sendMessage(self, fields):
        self._check_message_text(fields)
        if fields.keys() & NEWER_FIELDS:
            return self._send_ephemeral(fields)
        return self.record_message("sendMessage", fields)

    def sendRichMessage(self, fields):
        check_blocks(fields["rich_message"]["blocks"])
        return self.record_message("sendRichMessage", fields)

    def editMessageText(self, fields):
        sent = self._find_message(fields, "edit")
        if sent.file:
            self.violations.append(("editMessageText", "a file has no text"))
            raise Rejected("there is no text in the message to edit")
        self._check_message_text(fields)
        self._check_buttons(fields)
        editable_fields = ("text", "entities", "reply_markup")
        if all(sent.fields.get(name) == fields.get(name) for name in editable_fields):
            raise Rejected("message is not modified")
        sent.versions.append(sent.text)
        sent.fields |= {name: fields.get(name) for name in editable_fields}
        return self.serialize_message(sent)

    def deleteMessage(self, fields):
        self._find_message(fields, "delete").deleted = True
        return True

    def sendDocument(self, fields, method="sendDocument", limit=50_000_000):
        if not fields["upload"][1]:
            raise Rejected("file must be non-empty")
        if len(fields["upload"][1]) > limit:
            raise Rejected("Request Entity Too Large", 413)
        check_text(fields.get("caption", ""), fields.get("caption_entities", []), 1024)
        return self.record_message(method, fields)

    def sendPhoto(self, fields):
        if not fields["upload"][1].startswith((b"\x89PNG", b"\xff\xd8", b"GIF", b"RIFF")):
            raise Rejected("IMAGE_PROCESS_FAILED")
        return self.sendDocument(fields, "sendPhoto", 10_000_000)

    def sendVoice(self, fields):
        return self.sendDocument(fields, "sendVoice")

    def sendMessageDraft(self, fields):
        if fields["chat_id"] < 0 or not int(fields.get("draft_id") or 0):
            self.violations.append(("sendMessageDraft", fields))
            raise Rejected("TEXTDRAFT_PEER_INVALID")
        check_text(fields.get("text", ""), fields.get("entities", []))
        self.drafts[fields["chat_id"]] = fields.get("text", "")
        return True

    def getFile(self, fields):
        file_id = fields["file_id"]
        if len(self.files[file_id]) > 20 * 2**20:
            raise Rejected("file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": f"files/{file_id}"}

    def getForumTopicIconStickers(self, _):
        return [self.add_file(b"an icon", type="custom_emoji", width=512, height=512)]

    def answerCallbackQuery(self, fields):
        if len(fields.get("text", "")) > 200:
            raise Rejected("MESSAGE_TOO_LONG: too long")
        return True

    def setMessageReaction(self, fields):
        if any(reaction["emoji"] not in "👀👍" for reaction in fields.get("reaction", [])):
            raise Rejected("REACTION_INVALID")
        return True

    def setMyCommands(self, fields):
        for command in fields["commands"]:
            is_valid_name = re.fullmatch(r"[a-z0-9_]{1,32}", command["command"])
            if not (is_valid_name and 1 <= len(command["description"]) <= 256):
                raise Rejected("BOT_COMMAND_INVALID: empty or too long")
        if len(fields["commands"]) > 100:
            raise Rejected("BOT_COMMANDS_TOO_MUCH: the list is too long")
        chat = fields.get("scope", {}).get("chat_id")
        self.menus[chat] = [command["command"] for command in fields["commands"]]
        return True

    def deleteMyCommands(self, fields):
        self.menus.pop(fields.get("scope", {}).get("chat_id"), None)
        return True

    def sendChatAction(self, fields):
        if not re.fullmatch(r"typing|(upload|record)_\w+", fields["action"]):
            raise Rejected("wrong parameter action in request")
        return True

    def setChatMenuButton(self, _):
        return True

    def record_message(self, method, fields):
        self._check_buttons(fields)
        reply = fields.get("reply_parameters") or {}
        replied_message = self.received.get(reply.get("message_id"))
        if reply and not (replied_message or reply.get("allow_sending_without_reply")):
            raise Rejected("message to be replied not found")
        address = (fields["chat_id"], fields.get("message_thread_id"))
        self.sent.append(SentMessage(next(self._message_ids), *address, method, dict(fields)))
        self.drafts.pop(fields["chat_id"], None)
        self.on_sent(self.sent[-1])
        return self.serialize_message(self.sent[-1]) | (
            {"reply_to_message": replied_message} if replied_message else {}
        )

    def _find_message(self, fields, verb):
        key = (fields["chat_id"], fields["message_id"], False)
        with suppress(StopIteration):
            return next(s for s in reversed(self.sent) if (s.chat, s.id, s.deleted) == key)
        raise Rejected(f"message to {verb} not found")

    @staticmethod
    def _check_message_text(fields):
        if not fields.get("text", "").strip():
            raise Rejected("message text is empty")
        if not fields.get("parse_mode"):  # the benchmark's peer bridges send markup
            check_text(fields["text"], fields.get("entities") or [])

    @staticmethod
    def _check_buttons(fields):
        for row in (fields.get("reply_markup") or {}).get("inline_keyboard", []):
            for button in row:
                if (
                    not button["text"]
                    or not 1 <= len(button.get("callback_data", "-").encode()) <= 64
                ):
                    raise Rejected("BUTTON_DATA_INVALID")
                if button.get("style") not in (None, "danger", "success", "primary"):
                    raise Rejected("BUTTON_STYLE_INVALID")
                if app := button.get("web_app"):
                    if fields["chat_id"] < 0:
                        raise Rejected("BUTTON_TYPE_INVALID")
                    if not app["url"].startswith("https://"):
                        raise Rejected("BUTTON_URL_INVALID")
