"""The Bot API client, and the classification of its errors."""

import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiogram import Bot, exceptions
from aiogram.client.session.aiohttp import AiohttpSession
from aiogram.client.telegram import PRODUCTION, TelegramAPIServer
from aiogram.methods import SendMessageDraft, SendRichMessage
from aiogram.types import LinkPreviewOptions
from aiohttp_socks import ProxyConnectionError, ProxyError, ProxyTimeoutError

from adapters import http
from adapters.contract import (
    Channel,
    MessageReceiver,
    RateLimitError,
    RejectedError,
    TransientError,
)
from adapters.telegram import inbound
from adapters.telegram.rate_limits import RateLimiter
from config.address import Address
from config.proxy import get_proxy_url
from config.settings import Settings

TRANSFER_TIMEOUT_SECONDS = 600
NO_PREVIEW = LinkPreviewOptions(is_disabled=True)  # fetching a preview can exfiltrate data
NETWORK_ERRORS = (
    *(exceptions.AiogramError, aiohttp.ClientError, TimeoutError),
    *(ProxyError, ProxyConnectionError, ProxyTimeoutError),
)
# HTTP 400 errors that a user can resolve, so they are retried: a configured owner has not started
# the bot yet, a group has muted it, or it is being migrated to another server.
_ACCESS_ERRORS = re.compile(
    r"chat not found|peer_id_invalid|rights to send text|no write access"
    r"|chat_(write_forbidden|restricted|send_plain_forbidden)|logged out",
    re.IGNORECASE,
)


class UnsupportedMethodError(RejectedError):
    pass


class _EnvironmentProxySession(AiohttpSession):
    """A session that uses the proxy variables, whose URLs aiogram's `proxy` may not accept."""

    async def create_session(self) -> aiohttp.ClientSession:
        if self._session is None or self._session.closed:
            self._session = http.create_session()
        return self._session


def create_bot(settings: Settings) -> Bot:
    assert settings.telegram_bot_token
    url, proxy = settings.telegram_api_url, settings.telegram_proxy
    server = TelegramAPIServer.from_base(url) if url else PRODUCTION
    uses_variables = not proxy and get_proxy_url(server.base)
    session = (_EnvironmentProxySession if uses_variables else AiohttpSession)(
        api=server,
        proxy=proxy.get_secret_value() if proxy else None,
        timeout=30,
        json_loads=json.loads,  # pydantic's parser rejects deep nesting and lone surrogates
    )
    return Bot(settings.telegram_bot_token.get_secret_value(), session=session)


class TelegramBase(Channel):
    name = inbound.CHANNEL

    def __init__(self, settings: Settings) -> None:
        self.bot = create_bot(settings)
        self._rate_limiter = RateLimiter()
        self._receiver: MessageReceiver | None = None

    @asynccontextmanager
    async def translate_errors(
        self, address: Address, *, live: bool = False
    ) -> AsyncIterator[None]:
        """Translate aiogram's exceptions to those of `adapters.contract`."""
        try:
            yield
        except exceptions.TelegramRetryAfter as error:
            self._rate_limiter.apply_retry_after(address.id, error.retry_after, live=live)
            raise RateLimitError("Telegram asked me to slow down", error.retry_after) from None
        except exceptions.TelegramMigrateToChat as error:
            if self._receiver:
                self._receiver.migrate_chat(
                    address.chat, Address(self.name, str(error.migrate_to_chat_id))
                )
            raise TransientError("the group has a new id", 0) from None
        except exceptions.TelegramForbiddenError as error:
            raise TransientError(error.message, 3600) from None  # the user may unblock the bot
        except (exceptions.TelegramBadRequest, exceptions.TelegramEntityTooLarge) as error:
            if _ACCESS_ERRORS.search(error.message):
                raise TransientError(error.message, 3600) from None
            raise RejectedError(error.message.removeprefix("Bad Request: ")) from None
        except exceptions.TelegramNotFound as error:
            if isinstance(error.method, SendRichMessage | SendMessageDraft):
                raise UnsupportedMethodError("this Bot API server is too old for that") from None
            raise TransientError(error.message) from None
        except NETWORK_ERRORS as error:
            raise TransientError(
                type(error).__name__
            ) from None  # its message can contain the token


def get_destination_parameters(address: Address) -> dict[str, Any]:
    thread_id = int(address.topic) if address.topic else None
    return {"chat_id": int(address.id), "message_thread_id": thread_id}
