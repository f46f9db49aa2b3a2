import base64
import io
import shutil
import socket

import pytest
from PIL import Image

from tests.fakes.model import ToolCall

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
RED, GREEN = (255, 0, 0), (0, 128, 0)
HEAD = '<!doctype html><meta name="viewport" content="width=device-width">'
RESPONSIVE_CSS = "html { background: red } @media (min-width: 800px) { html { background: green } }"


def make_screenshot_call(target, **arguments):
    return ToolCall("mcp__turnbridge__screenshot", target=str(target), **arguments)


async def wait_for_image(chat):
    return await chat.wait_for_message(lambda message: "upload" in message.fields)


def open_image(content):
    return Image.open(io.BytesIO(content)).convert("RGB")


def get_uploaded_image(message):
    return open_image(message.fields["upload"][1])


def list_result_images(request):
    """Return the images in the last tool result that the model received."""
    *_, result = (block for block in request.blocks if block["type"] == "tool_result")
    blocks = (block for block in result["content"] if block["type"] == "image")
    return [open_image(base64.b64decode(block["source"]["data"])) for block in blocks]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
