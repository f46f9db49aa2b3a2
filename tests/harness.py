"""The integration test harness: a temporary home, the fake servers, chats and a bridge."""

import json
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

import anyio

import adapters
from bridge import app, lock, processes
from bridge.core import pairing
from bridge.features.sandbox import support_files
from config import filesystem, loading
from config.paths import Home
from stores import inbox, outbox
from stores.database import Database
from tests.fakes.model import FakeModel
from tests.fakes.server import wait_until
from tests.fakes.telegram import TOKEN, FakeTelegram
from tests.fork_server import EXECUTABLE, fork_command

OWNER_ID = 1001
API_KEY = "dummy-key-for-the-fake-api"


class Chat:
    """One user's view of a chat or topic. Each bot message is consumed once, in order."""

    def __init__(self, telegram, sender, name, chat=None, topic=None):
        self.telegram, self.id, self.topic = telegram, chat or sender, topic
        self.user = {"id": sender, "is_bot": False, "first_name": name}
        self._read_ids = {message.id for message in self.messages}

    @property
    def messages(self):
        return [message for message in self._all_messages if not message.is_live]

    @property
    def progress(self):
        """The progress messages, kept out of `messages` because they depend on timing."""
        return [message for message in self._all_messages if message.is_live]

    @property
    def _all_messages(self):
        return [m for m in self.telegram.sent if (m.chat, m.topic) == (self.id, self.topic)]

    @property
    def texts(self):
        return [message.text for message in self.messages]

    def send_message(self, text=None, **fields):
        fields |= {} if text is None else {"text": text}
        message = self.telegram.build_message(self.user, self.id, self.topic, **fields)
        self.telegram.push_update(message=message)
        return message

    def reply_to(self, message, text):
        return self.send_message(text, reply_to_message=self.telegram.serialize_message(message))

    def edit_message(self, message, text):
        self.telegram.push_update(
            edited_message=message | {"text": text, "edit_date": message["date"]}
        )

    def tap_button(self, message, label):
        data = next(data for text, data in message.buttons.items() if text.startswith(label))
        self.send_callback(message, data)
        return data

    def send_callback(self, message, data):
        query = {"id": uuid.uuid4().hex, "from": self.user, "chat_instance": "1", "data": data}
        self.telegram.push_update(
            callback_query=query | {"message": self.telegram.serialize_message(message)}
        )

    async def wait_for_message(self, predicate=lambda message: not message.silent):
        """Consume the first unread message that matches `predicate` (default: not silent)."""

        def find_unread():
            return next(
                (m for m in self.messages if m.id not in self._read_ids and predicate(m)), None
            )

        message = await wait_until(
            find_unread,
            explain=lambda: self.texts,
            poll_interval=0.2,
            sleep=self.telegram.request_handled.wait_for_notification,
        )
        self._read_ids.add(message.id)
        return message

    async def wait_for_text(self, text):
        return await self.wait_for_message(lambda message: text in message.text)

    async def send_and_wait(self, text=None, **fields):
        """Send a message and return the next non-silent bot message."""
        self.send_message(text, **fields)
        return await self.wait_for_message()

    async def wait_for_card(self, text=None):
        """Send `text`, if given, and return the next card."""
        if text:
            self.send_message(text)
        return await self.wait_for_message(
            lambda m: any("/decide" in data for data in m.buttons.values())
        )

    async def decide_card(self, card, label):
        """Tap the button `label` on `card` and return the next non-silent bot message."""
        self.tap_button(card, label)
        return await self.wait_for_message()


class Harness:
    def __init__(self, directory, model, telegram, tasks):
        self.directory, self.model, self.telegram, self.tasks = directory, model, telegram, tasks
        self.home = Home(directory / "bridge")
        self.user_home, self.project = directory / "user", directory / "project"
        for path in (self.home.config_file.parent, self.user_home / ".claude", self.project):
            path.mkdir(parents=True)
        (directory / "tmp").mkdir()
        self.environment = {
            "HOME": str(self.user_home),
            "PATH": "/usr/bin:/bin",
            "TMPDIR": str(directory / "tmp"),
            "TZ": "UTC",
            "LANG": "C.UTF-8",
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": API_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "TELEGRAM_API_URL": telegram.url,
            "TELEGRAM_BOT_TOKEN": TOKEN,
            "ALLOWED_CHAT_IDS": str(OWNER_ID),
            "EMBED_MODEL": "off",  # prevents a download of the default model
            "TURNBRIDGE_HOME": str(self.home.root),
            "TURNBRIDGE_ROOT": str(self.project),
        }
        self.owner = self.create_chat(OWNER_ID, "Ana")
        self.bridge = None
        self.children, self.forks = [], []

    @cached_property
    def db(self):
        """A database connection separate from the bridge's, as another process would have."""
        return Database(self.home)

    def create_chat(self, sender, name="Ben", chat=None, topic=None):
        return Chat(self.telegram, sender, name, chat, topic)

    async def pair_user(self, sender, name="Ben", role="owner"):
        chat = self.create_chat(sender, name)
        await chat.send_and_wait(f"/login {pairing.issue_code(self.db, name.lower(), role)}")
        # Discard the pairing notices sent to the owners, so that tests need not expect them.
        await wait_until(lambda: not outbox.list_queue_heads(self.db))
        self.telegram.sent[:] = [m for m in self.telegram.sent if "New pairing" not in m.text]
        return chat

    async def start_bridge(self, **environment):
        """Start a bridge in this process, and return the owner's chat."""
        self.environment |= environment
        os.environ.clear()  # the SDK inherits it; the `empty_environment` fixture restores it
        os.environ.update(self.environment)
        settings = loading.load_settings(self.home)
        self._stop_requested, self._stopped = anyio.Event(), anyio.Event()

        async def run_bridge(task_status):
            channels = adapters.create_channels(settings)
            try:
                with lock.hold_lock(self.home, "run"):
                    async with app.start_bridge(self.home, settings, channels) as bridge:
                        task_status.started(bridge)
                        await self._stop_requested.wait()
            finally:
                self._stopped.set()

        self.bridge = await self.tasks.start(run_bridge)
        return self.owner

    async def stop_bridge(self):
        if self.bridge:
            self._stop_requested.set()
            await self._stopped.wait()
            self.bridge = None

    async def restart_bridge(self, **environment):
        await self.stop_bridge()
        return await self.start_bridge(**environment)

    async def wait_until_idle(self):
        """Wait until all updates are confirmed, no prompt can run and the outbox is empty."""
        await wait_until(
            lambda: (
                not self.telegram.updates
                and not inbox.list_queue_heads(self.db)
                and not inbox.list_unfinished_prompts(self.db, None)
                and not outbox.list_queue_heads(self.db)
            ),
            explain=lambda: inbox.list_all_unfinished_prompts(self.db),
        )

    async def wait_until_awaiting_approval(self):
        """Wait until a tool call is awaiting approval in the authorizer."""
        await wait_until(lambda: self.bridge.awaited_cards)

    async def run_cli(self, *arguments, stdin="", **environment):
        """Run a subcommand in a forked process, and return a `CompletedProcess` with text."""
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            paths = [Path(directory, name) for name in ("stdin", "stdout", "stderr")]
            paths[0].write_text(stdin)
            child = self._fork_command(arguments, environment, paths)
            await anyio.to_thread.run_sync(child.join, abandon_on_cancel=True)
            outputs = (path.read_text() for path in paths[1:])
            return subprocess.CompletedProcess(arguments, child.exitcode, *outputs)

    async def run_executable(self, *arguments, **environment):
        """Like `run_cli`, but start the installed executable, so that its imports are real."""
        result = await anyio.run_process(
            [EXECUTABLE, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            env=self.environment | environment,
            cwd=self.directory,
            check=False,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    def fork_bridge(self, setup_script="", **environment):
        """Start `turnbridge run` in a forked process, with its output appended to `self.log`."""
        if not self.home.database.exists():
            Database(self.home).close()  # `run` would migrate in a subprocess
        log_file = self.directory / "log"
        log_file.touch()
        paths = [os.devnull, log_file, log_file]
        return self._fork_command(["run"], environment, paths, setup_script)

    def _fork_command(self, arguments, environment, stream_paths, setup_script=""):
        child = fork_command(
            arguments, self.environment | environment, self.directory, stream_paths, setup_script
        )
        self.forks.append(child)
        return child

    def spawn_process(self, command=(EXECUTABLE, "run"), **environment):
        """Start `command` in the background, with its output appended to `self.log`."""
        with (self.directory / "log").open("ab") as log:
            child = subprocess.Popen(
                command,
                env=self.environment | environment,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.children.append(child)
        return child

    @property
    def log(self):
        return (self.directory / "log").read_text()

    def write_claude_settings(self, **settings):
        (self.user_home / ".claude" / "settings.json").write_text(json.dumps(settings))

    def run_git(self, *arguments, cwd=None):
        (self.user_home / ".gitconfig").write_text(
            "[user]\nname = Test\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        )
        options = {"cwd": cwd or self.project, "env": self.environment, "text": True}
        return subprocess.check_output(["git", *arguments], stderr=subprocess.STDOUT, **options)

    def make_repository(self):
        """Initialize the project as a repository with one commit, and return its empty remote."""
        remote = self.directory / "remote.git"
        (self.project / "README.md").write_text("A project.\n")
        self.run_git("init", "--bare", str(remote))
        for step in ("init", "add .", "commit -m first", f"remote add origin {remote}"):
            self.run_git(*step.split())
        return remote


@asynccontextmanager
async def create_harness(directory):
    async with (
        FakeModel().run_server() as model,
        FakeTelegram().run_server() as telegram,
        anyio.create_task_group() as tasks,
    ):
        harness = Harness(directory.resolve(), model, telegram, tasks)
        try:
            yield harness
        finally:
            await harness.stop_bridge()
            for child in harness.children:
                child.kill()
                child.wait()
            for fork in harness.forks:
                fork.kill()
                fork.join()
            if harness.children or harness.forks:
                await processes.terminate_processes(processes.get_home_tag(harness.home))
            for each in filesystem.list_directory(harness.home.sandbox_directory):
                shutil.rmtree(support_files.get_temporary_directory(each), ignore_errors=True)
            if "db" in vars(harness):
                harness.db.close()
            tasks.cancel_scope.cancel()
