"""Follows docs/first-hour.md on the real bridge, and renders the README's picture from the chat.

Run it with: uv run python -m tests.first_hour
It prints the terminal's and the chat's output, and checks that page's quotes. Telegram is a fake,
and the model's replies are scripted. It needs the sandbox, `chromium` and a colour emoji font.
"""

import html
import re
import subprocess
import tempfile
from pathlib import Path

import anyio
from playwright.async_api import async_playwright

from tests.bridge.conftest import CHROMIUM, OFFLINE_FLAGS
from tests.bridge.features.tasks.support import wait_for_task_card
from tests.bridge.operations.test_first_run import PseudoTerminal, clear_settings
from tests.fakes.model import make_bash_call
from tests.fakes.telegram import TOKEN
from tests.harness import create_harness

PAGE_FILE = Path(__file__).parents[1] / "docs" / "first-hour.md"
PICTURE_FILE = PAGE_FILE.with_name("chat.png")
DISPLAYED_HOME = "/home/ana"  # replaces the path of the temporary home directory
RUN_TESTS = make_bash_call("python3 -m unittest", "Run the tests")
TAGS_BY_ENTITY_TYPE = {"bold": "b", "italic": "i", "code": "code", "pre": "pre"}
STYLE = """
body { margin: 0; font: 15px/1.35 "Liberation Sans", sans-serif; color: #111; }
main { display: inline-flex; gap: 16px; padding: 16px; background: #fff; }
section { width: 350px; display: flex; flex-direction: column; gap: 7px; padding: 0 10px 12px;
  background: #dbe6ee; border-radius: 14px; overflow: hidden; }
h2 { margin: 0 -10px 5px; padding: 11px 14px; font-size: 15px; color: #fff; background: #35678f; }
article { max-width: 92%; align-self: flex-start; }
article.user { align-self: flex-end; }
.text { padding: 7px 11px; border-radius: 13px; background: #fff; white-space: pre-wrap;
  overflow-wrap: anywhere; }
.user .text { background: #dcf8c6; }
code, pre { font: 13.5px "Liberation Mono", monospace; color: #24577f; }
pre { display: inline-block; box-sizing: border-box; width: 100%; margin: 0; padding: 5px 8px;
  border-radius: 5px; background: #eaf1f7; white-space: pre-wrap; }
.row { display: flex; gap: 3px; margin-top: 3px; }
.row span { flex: 1; padding: 7px 12px; border-radius: 8px; background: #5b7f9c; color: #fff;
  font-weight: bold; font-size: 14px; text-align: center; white-space: nowrap; }
"""


def render_text(message):
    """Return the text of a bot's message as HTML. Entity offsets count UTF-16 code units."""
    tags_by_offset = {}
    for entity in message.entities:
        if tag := TAGS_BY_ENTITY_TYPE.get(entity["type"]):
            tags_by_offset.setdefault(entity["offset"], []).append(f"<{tag}>")
            end_offset = entity["offset"] + entity["length"]
            tags_by_offset.setdefault(end_offset, []).insert(0, f"</{tag}>")
    parts, offset = [], 0
    for character in message.text:
        parts += [*tags_by_offset.pop(offset, ()), html.escape(character)]
        offset += len(character.encode("utf-16-le")) // 2
    return "".join([*parts, *tags_by_offset.pop(offset, ())])


class ChatRecorder:
    """Prints the owner's chat, and keeps parts of it as the picture's panels."""

    def __init__(self, harness):
        self.harness, self.panels, self.last_message_id = harness, [], 0

    def record_messages(self, panel_title=None):
        """Print the messages since the last call, as they are now. A title makes them a panel."""
        articles = {}
        for message_id, message in self.harness.telegram.received.items():
            markup = f'<article class="user"><div class="text">{html.escape(message["text"])}</div>'
            articles[message_id] = (f"you: {message['text']}", markup)
        for message in self.harness.owner.messages:
            keyboard = (message.fields.get("reply_markup") or {}).get("inline_keyboard", [])
            rows = [[button["text"] for button in row] for row in keyboard]
            markup = f'<article><div class="text">{render_text(message)}</div>'
            for row in rows:
                buttons = "".join(f"<span>{html.escape(label)}</span>" for label in row)
                markup += f'<div class="row">{buttons}</div>'
            articles[message.id] = (f"bot: {message.text} {rows or ''}", markup)
        new_articles = [articles[key] for key in sorted(articles) if key > self.last_message_id]
        self.last_message_id = max(articles)
        print(*(self.replace_home(text) for text, _ in new_articles), sep="\n\n", end="\n\n")
        if panel_title:
            content = "".join(f"{markup}</article>" for _, markup in new_articles)
            self.panels.append(f"<section><h2>{panel_title}</h2>{content}</section>")

    def replace_home(self, text):
        return text.replace(str(self.harness.user_home), DISPLAYED_HOME)


def create_project(harness):
    """Run the page's own commands that create the practice project."""
    script = re.search(r"```sh\n(mkdir ~/calc.*?)```", PAGE_FILE.read_text(), re.DOTALL)[1]
    harness.run_git("--version")  # writes the git identity
    subprocess.run(["bash", "-ec", script], env=harness.environment, check=True)


async def run_setup_wizard(harness, recorder):
    clear_settings(harness)
    harness.environment["NO_COLOR"] = "1"
    terminal = PseudoTerminal(harness, "run")
    await terminal.answer_prompt("Paste the token", TOKEN, hidden=True)
    await terminal.answer_prompt("that Claude works in", "~/calc")
    await terminal.answer_prompt("Your time zone", "")
    await terminal.answer_prompt("Run commands in the sandbox", "n")
    await harness.owner.send_and_wait((await terminal.wait_for_output(r"/login \d{6}"))[0])
    await terminal.wait_for_output("Ctrl-C")
    print(recorder.replace_home(terminal.text))
    recorder.record_messages()


async def approve_and_enable_sandbox(harness, recorder):
    chat, model = harness.owner, harness.model
    model.add_script("Run the tests", RUN_TESTS, "One test fails: `add(2, 3)` returns -1.")
    await chat.decide_card(await chat.wait_for_card("Run the tests"), "Approve")
    recorder.record_messages()
    fix = make_bash_call("sed -i 's/a - b/a + b/' calc.py && python3 -m unittest", "Fix and test")
    commit = make_bash_call("git commit -qam 'Fix add'")
    answer = "`add` subtracted. The test passes now, and the fix is committed."
    model.add_script("Fix it", fix, commit, answer)
    card = await chat.wait_for_card("Fix it, run the tests and commit")
    recorder.record_messages("It asks, until you choose the sandbox")
    await chat.decide_card(card, "Always, in the sandbox")
    await chat.wait_for_message(lambda message: "Undo" in message.buttons)
    print(f"edited card: {card.text}\n")
    recorder.record_messages()


async def undo_deletion(harness, recorder):
    chat = harness.owner
    harness.model.add_script("Delete the", make_bash_call("rm *.py"), "Both files are deleted.")
    await chat.send_and_wait("Delete the Python files")
    await chat.wait_for_message(lambda message: "Undo" in message.buttons)
    card = await chat.wait_for_card("/undo")
    recorder.record_messages("A command can be undone")
    chat.tap_button(card, "Undo")
    await chat.wait_for_message(lambda message: "Redo" in message.buttons)
    assert (harness.user_home / "calc" / "calc.py").exists()
    recorder.record_messages()


async def merge_task(harness, recorder):
    chat = harness.owner
    write_files = make_bash_call(
        r"printf '\ndef multiply(a, b):\n    return a * b\n' >> calc.py && "
        r"printf '\n    def test_multiply(self):\n"
        r"        self.assertEqual(calc.multiply(2, 3), 6)\n' >> test_calc.py"
    )
    answer = "I added `multiply` and a test for it. Both tests pass."
    harness.model.add_script("Add multiply", write_files, RUN_TESTS, answer)
    chat.send_message("/task Add multiply, with a test")
    card = await wait_for_task_card(chat)
    recorder.record_messages("A task ends in a merge")
    await chat.decide_card(card, "Merge")
    assert "multiply" in (harness.user_home / "calc" / "calc.py").read_text()
    recorder.record_messages()


async def run_briefing(harness, recorder):
    chat = harness.owner
    harness.model.scripts.clear()
    harness.model.add_script("briefing", "In calc, `add` is fixed and `multiply` is merged.")
    print((await harness.run_executable("wake", "briefing")).stdout)
    await chat.wait_for_text("is merged")
    await chat.send_and_wait("/settings briefing 06:45")
    recorder.record_messages()


def verify_quotes(harness, recorder):
    """Assert that the bot sent each line that the page quotes, ignoring times and commit ids."""

    def normalize_text(text):
        return re.sub(r"\d\d:\d\d|\b[0-9a-f]{8}\b", "*", recorder.replace_home(text))

    texts = (text for sent in harness.owner.messages for text in (*sent.versions, sent.text))
    actual_text = normalize_text("\n".join(texts))
    quotes = re.findall(r"^> (.+)", PAGE_FILE.read_text(), re.MULTILINE)
    assert quotes, "the quote pattern matched nothing"
    for quote in quotes:
        assert normalize_text(quote) in actual_text, quote


async def save_picture(markup, home_directory):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM, args=OFFLINE_FLAGS, env={"HOME": str(home_directory)}
        )
        page = await browser.new_page(device_scale_factor=2)
        await page.set_content(f"<style>{STYLE}</style><main>{markup}</main>")
        await page.locator("main").screenshot(path=PICTURE_FILE)
        await browser.close()


async def follow_first_hour(directory):
    async with create_harness(directory) as harness:
        recorder = ChatRecorder(harness)
        create_project(harness)
        await run_setup_wizard(harness, recorder)
        await approve_and_enable_sandbox(harness, recorder)
        await undo_deletion(harness, recorder)
        await merge_task(harness, recorder)
        await run_briefing(harness, recorder)
        verify_quotes(harness, recorder)
    await save_picture(recorder.replace_home("".join(recorder.panels)), directory)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        anyio.run(follow_first_hour, Path(temporary_directory))
