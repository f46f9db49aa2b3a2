"""A sender of webhook deliveries, for the listener that a test has started."""

import hmac
import json

import aiohttp

from bridge.core import access, pairing
from bridge.features.webhooks import webhook_editing
from config import loading
from stores import bindings
from tests.bridge.web.dashboard_client import find_free_port
from tests.fakes.server import is_listening, wait_until


class Sender:
    def __init__(self, harness):
        self.harness, self.port = harness, find_free_port()
        harness.environment["TURNBRIDGE_WEBHOOK_PORT"] = str(self.port)
        self.url = f"http://127.0.0.1:{self.port}"

    def add_webhook(self, name, prompt="Summarize it.", events=()):
        db, environment = self.harness.db, self.harness.environment
        layer = {"root": environment["TURNBRIDGE_ROOT"]}
        layer["allowed_chat_ids"] = environment["ALLOWED_CHAT_IDS"]
        settings = loading.validate_layer(layer, "")
        pairing.sync_listed_owners(db, settings)
        owner = bindings.list_bindings(db)[0]
        chat = access.get_or_create_conversation(db, settings, owner.chat, owner, "direct")
        return webhook_editing.add_webhook(db, settings, chat, chat.owner, name, prompt, events)

    def is_listening(self):
        return is_listening(self.port)

    async def wait_until_listening(self):
        await wait_until(self.is_listening, poll_interval=0.05)

    async def send_request(self, method, path, **options):
        """Return the response's status and text."""
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, self.url + path, **options) as response,
        ):
            return response.status, await response.text()

    async def post_body(self, webhook, body, headers):
        """Return the status, and the response's outcome or error."""
        path = f"/hooks/{webhook.name}"
        status, text = await self.send_request("POST", path, data=body, headers=headers)
        return status, *json.loads(text).values()

    async def post_with_token(self, webhook, body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["Authorization"] = f"Bearer {webhook.secret}"
        return await self.post_body(webhook, body, headers)

    async def post_as_github(self, webhook, event, document, delivery_id):
        body = json.dumps(document).encode()
        signature = hmac.new(webhook.secret.encode(), body, "sha256").hexdigest()
        headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": delivery_id}
        headers |= {"X-Hub-Signature-256": f"sha256={signature}"}
        return await self.post_body(webhook, body, headers | {"Content-Type": "application/json"})
