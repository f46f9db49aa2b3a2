"""aiogram's methods for messages, with results that stay raw JSON.

Its `Message` model is slow to build, and takes exponential time on nested rich text. It also raises
on an unknown value, which would cause a message to be resent indefinitely.
"""

from typing import Any

import anyio
from aiogram import Bot
from aiogram.methods import Response, TelegramMethod

from adapters.telegram.inbound import Json

type Method = type[TelegramMethod[Any]]

# Pydantic caches a generic model only weakly, so it would build this after each full collection.
_RAW_RESPONSE = Response[Json]
_raw_methods: dict[Method, Method] = {}


async def load_method(method: Method) -> Method:
    """Return the raw variant of `method`. Building one takes 20 to 40 ms, so a thread does it."""
    if method not in _raw_methods:
        namespace = {"__returning__": Json, "__module__": method.__module__}
        _raw_methods[method] = await anyio.to_thread.run_sync(
            type, method.__name__, (method,), namespace
        )
    return _raw_methods[method]


async def call_method(
    bot: Bot, method: Method, /, request_timeout: int | None = None, **parameters: Any
) -> Json:
    result: Json = await bot((await load_method(method))(**parameters), request_timeout)
    return result
