import json
import time

from bridge import git_layout
from bridge.features.projects import worktrees
from config.address import Address
from stores import conversations, journal, projects, tasks
from tests.bridge.features.sandbox.support import write_files
from tests.fakes.model import ToolCall
from tests.fakes.server import wait_until


def get_latest_task(harness):
    return tasks.list_tasks_since(harness.db, 0)[0]


def make_write(harness, name, content):
    """Return a step that writes a file in the newest task's worktree."""
    return lambda _request: ToolCall(
        "Write", file_path=str(get_latest_task(harness).directory / name), content=content
    )


async def wait_for_task_card(chat, text=""):
    return await chat.wait_for_message(lambda m: "Merge" in m.buttons and text in m.text)


async def run_task(harness, chat, text="add a note", files=None):
    """Run a task that creates `files`, and return its row and its card."""
    files = files or {"note.txt": "A note.\n"}
    steps = (make_write(harness, name, content) for name, content in files.items())
    harness.model.add_script(text, *steps, "I added it.")
    chat.send_message(f"/task {text}")
    card = await wait_for_task_card(chat, text)
    return get_latest_task(harness), card


async def create_task(harness, text="add a note", files=None):
    """Like `run_task` in the owner's chat, but without a turn, so that no `claude` starts."""
    db, project, branch = harness.db, harness.project, f"task/{text.replace(' ', '-')}"
    directory = worktrees.choose_root(harness.home, git_layout.require_repository(project), branch)
    harness.run_git("worktree", "add", "--no-track", "-b", branch, directory, "main")
    with db.open_transaction():
        address = Address.parse(str(harness.owner.id))
        conversation = conversations.create_conversation(db, address, "owner:me", "me", directory)
        task = tasks.add_task(db, conversation.id, project, directory, branch)
        conversations.update_conversation(db, conversation.id, title=f"Task {task.id}: {text}")
        projects.set_worktree_origin(db, directory, project, is_temporary=True)
        tasks.update_task(db, task.id, state="open", has_worktree=True, target_branch="main")
    request_report(harness, task, files or {"note.txt": "A note.\n"})
    card = await wait_for_task_card(harness.owner, text)
    return tasks.get_task(db, task.id), card


def request_report(harness, task, files, answer="I added it."):
    """Leave `task` as a turn does that writes `files` and ends with `answer`."""
    db, conversation = harness.db, conversations.get_conversation(harness.db, task.conversation)
    write_files(task.directory, files)
    entry_id = journal.add_entry(db, "me", conversation, "answer", "assistant", answer)
    tasks.update_task(db, task.id, answer_entry=entry_id, is_answer_pending=True, needs_report=True)
    harness.bridge.changed.notify_waiters()


def commit_files(harness, files, directory=None):
    directory = directory or harness.project
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)
    harness.run_git("add", "-f", *files, cwd=directory)
    harness.run_git("commit", "-m", f"Change {', '.join(files)}", cwd=directory)


def resolve_revision(harness, revision, directory=None):
    return harness.run_git("rev-parse", revision, cwd=directory).strip()


def read_pull_requests(state_file):
    return json.loads(state_file.read_text())["pull_requests"]


async def run_next_check(harness, task):
    """Make the task's next check due, and wait until it has run."""
    now = time.time()
    tasks.update_task(harness.db, task.id, next_check=now)
    harness.bridge.changed.notify_waiters()
    await wait_until(lambda: tasks.get_task(harness.db, task.id).next_check != now)
    await harness.wait_until_idle()
