"""Starts a task: stores it with its first message, and then prepares its worktree and topic."""

import re
import secrets
import unicodedata
from dataclasses import replace
from functools import partial
from pathlib import Path
from string.templatelib import Template

import anyio

from adapters.contract import RejectedError, TransientError
from bridge import git_layout
from bridge.core import access, dispatcher, intake, turn_results
from bridge.core.cards import call_views, card_lifecycle
from bridge.core.commands import Request
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.conversations import CHAT, GROUP, Conversation, ConversationLock
from bridge.features.projects import trust, worktrees
from bridge.features.tasks import included_files, lifecycle, merging, setup_command, wording
from bridge.git_branches import find_default_branch
from bridge.git_process import open_repository
from bridge.markup import Markdown, join_markdown, truncate_text
from config import filesystem
from config.address import Address
from config.errors import UserError
from config.redaction import redact_secrets
from stores import cards, conversation_locks, conversations, forums, inbox, projects, tasks
from stores.tasks import Task

INSTRUCTIONS = Path(__file__).with_name("instructions.md").read_text(encoding="utf-8")
MAX_OPEN_TASKS = 30  # for each project
MAX_TITLE_CHARACTERS = 60
MAX_SLUG_CHARACTERS = 30
TRUST_CARD = card_lifecycle.CardKind("task settings", lambda _bridge, _card: None)


def check_parent(bridge: Bridge, parent: Conversation) -> tuple[Path, git_layout.Repository]:
    """Return the project of a task that `parent` would start. Raise UserError if it cannot."""
    project = projects.get_main_project(bridge.db, parent.project)
    if parent.mode == "chat":
        raise UserError("A task needs tools, and this chat has none. Send /mode edits first.")
    if not (repository := git_layout.find_repository(project)):
        raise UserError(f"A task needs a git repository, and {project} is not in one.")
    siblings = (task for task in tasks.list_tasks(bridge.db) if task.project == project)
    if sum(task.state in ("creating", "open") for task in siblings) >= MAX_OPEN_TASKS:
        raise UserError(
            f"{project.name} has {MAX_OPEN_TASKS} open tasks, which is the limit. "
            "Merge or discard one in /tasks."
        )
    return project, repository


def add_task(request: Request, parent: Conversation, text: str) -> Task:
    """Store a task whose first message is `text`. It is locked until `prepare_task` has run."""
    db = request.db
    project, repository = check_parent(request.bridge, parent)
    summary = " ".join(redact_secrets(text).split())
    branch = _generate_branch_name(summary)
    root = worktrees.choose_root(db.home, repository, branch)
    directory = root / project.relative_to(repository.work_tree)
    policy = parent.policy.derive_child()
    conversation = conversations.create_child(db, parent, CHAT, "", policy, project=directory)
    task = tasks.add_task(db, conversation.id, project, directory, branch)
    title = f"Task {task.id}: {truncate_text(summary, MAX_TITLE_CHARACTERS)}"
    conversations.update_conversation(db, conversation.id, title=title)
    projects.set_worktree_origin(db, directory, project, is_temporary=True)
    conversation_locks.set_lock(db, ConversationLock(conversation.id, None, None))
    enqueue_input(request, task, text)
    if card := setup_command.request_command(db, parent, project):
        tasks.update_task(db, task.id, start_card=card.id)
        if card.created < task.created:
            text = "It starts once the card about the set-up command is decided."
            lifecycle.send_message(db, task, text, silent=True)
    return task


def enqueue_input(request: Request, task: Task, text: str) -> None:
    """Enqueue the request's message, with `text`, in the task's conversation."""
    message = replace(request.message, ref=f"{request.message.ref}:task", text=text)
    forwarded = replace(request, message=message)
    forwarded.conversation = conversations.get_conversation(request.db, task.conversation)
    if prompt := intake.enqueue_request(forwarded):
        inbox.update_prompt(request.db, prompt.id, announced=True)  # no notice about the lock


def _generate_branch_name(text: str) -> str:
    """The suffix keeps it apart from the branches of earlier installations, and of other people."""
    ascii_text = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode()
    words: list[str] = []
    for word in re.findall(r"[a-z0-9]+", ascii_text.lower()):
        if len("-".join([*words, word])) > MAX_SLUG_CHARACTERS:
            break
        words.append(word)
    return "task/" + "-".join([*words, secrets.token_hex(3)])


def is_waiting_for_card(bridge: Bridge, task: Task) -> bool:
    card = tasks.find_start_card(bridge.db, task)
    return bool(card and card.state == "open")


def is_stopped(bridge: Bridge, task: Task) -> bool:
    """/stop releases the lock, and `confirm-restore` only drops the first prompt."""
    is_locked = task.conversation in conversation_locks.get_active_locks(bridge.db)
    return not (is_locked and inbox.list_unfinished_prompts(bridge.db, task.conversation))


async def prepare_task(bridge: Bridge, task: Task) -> None:
    """Create the worktree and the topic, and let the first turn start. Safe to repeat."""
    db, notices = bridge.db, list[Template]()
    if is_stopped(bridge, task):
        raise UserError("It was stopped.")
    if not task.has_worktree:
        notices = await _create_worktree(bridge, task)
        task = tasks.get_task(db, task.id)
    if not await _confirm_settings(bridge, task):
        return
    topic = await _create_topic(bridge, conversations.get_conversation(db, task.conversation))
    await bridge.commit_with_retry(partial(_start_first_turn, bridge, task, topic, notices))


async def _create_worktree(bridge: Bridge, task: Task) -> list[Template]:
    root = lifecycle.get_root(bridge, task)
    await worktrees.delete_worktree(task.project, root)  # what an interrupted attempt left
    async with open_repository(task.project) as git:
        await merging.require_git_version(git)
        if not await git.read_output("var", "GIT_COMMITTER_IDENT", accept=(0, 128)):
            raise UserError("A task makes commits, so set git's user.name and user.email first.")
        target = await find_default_branch(git)
        await worktrees.add_worktree(git, root, task.branch)
    is_inside = task.directory.resolve() == root.resolve() / task.directory.relative_to(root)
    if not (is_inside and filesystem.is_directory(task.directory)):
        raise UserError(f"The folder {task.project.name} is not committed on {target}.")
    notices = []
    if skipped := await included_files.copy_included_files(
        bridge.home, task.project, task.directory
    ):
        notices.append(t"Not regular files, so not copied: {wording.format_names(skipped)}")
    if filters := await worktrees.list_filters(task.directory):
        notices.append(worktrees.describe_filters(filters))
    await bridge.commit_with_retry(
        partial(tasks.update_task, bridge.db, task.id, has_worktree=True, target_branch=target)
    )
    return notices


async def _confirm_settings(bridge: Bridge, task: Task) -> bool:
    """Return whether the task may start. Ask about hooks and servers that the project lacks.

    The default branch can differ from the checkout, and a sandboxed command can commit to it.
    """

    def scan_directory(directory: Path) -> list[str]:
        return re.sub(r" \(from /.*?\)(?=:)", "", trust.scan_directory(directory)).splitlines()

    known = await anyio.to_thread.run_sync(scan_directory, task.project)
    found = await anyio.to_thread.run_sync(scan_directory, task.directory)
    if not (report := "\n".join(line for line in found if line not in known)):
        return True
    card = tasks.find_start_card(bridge.db, task)
    if card and card.kind == TRUST_CARD.name:
        if card.state != "approved":
            raise UserError("Its Claude settings were not approved.")
        return True
    detail, file = call_views.render_detail(bridge.home, call_views.CallView("", "", report))
    summary = t"the Claude settings of {task.target_branch:code}"
    body = (
        t"**Trust {summary}?** The project's checkout does not have these. "
        t"{trust.FINDINGS_WARNING}\n{Markdown(detail)}"
    )
    choices = [("yes", "Trust and start", "Trusted"), ("no", "Cancel", "Cancelled")]

    def post_card() -> None:
        db, conversation = bridge.db, lifecycle.get_conversation(bridge.db, task)
        card = card_lifecycle.post_card(
            db, TRUST_CARD.name, conversation, summary, body, choices, file=file
        )
        tasks.update_task(db, task.id, start_card=card.id)

    await bridge.commit_with_retry(post_card)
    return False


async def _create_topic(bridge: Bridge, conversation: Conversation) -> Address | None:
    address = conversation.address
    channel = bridge.channels[address.channel]
    is_forum = any(forum.chat == address.chat for forum in forums.list_forums(bridge.db))
    if not (channel.supports_topics and (address.topic or is_forum)):
        return None
    # A topic's own policy can make it the only private one of its group.
    chat_access = access.get_group_access(bridge.db, bridge.settings, address.chat)
    if conversation.session_scope == GROUP and chat_access != "private":
        return None
    try:
        return await channel.create_topic(address.chat, conversation.title)
    except RejectedError, TransientError:
        return None  # labelled messages work everywhere


def _start_first_turn(
    bridge: Bridge, task: Task, topic: Address | None, notices: list[Template]
) -> None:
    db, conversation = bridge.db, lifecycle.get_conversation(bridge.db, task)
    if is_stopped(bridge, task):
        raise UserError("It was stopped.")
    instructions = INSTRUCTIONS.format(branch=task.branch, target=task.target_branch)
    if command := setup_command.grant_command(db, task):
        instructions += (
            "The worktree has no dependencies yet. Before anything else, run exactly this "
            f"approved set-up command with Bash:\n{command}"
        )
    conversations.add_context_note(db, conversation.id, instructions.rstrip())
    conversation_locks.release_lock(db, ConversationLock(conversation.id, None, None))
    tasks.update_task(db, task.id, state="open", start_card=None)
    started = t"Started on {task.branch:code}, from {task.target_branch:code}."
    hint = t"It has a topic of its own." if topic else t"Reply to its messages to write to it."
    text = join_markdown("\n", [t"{started} {hint}", *notices])
    lifecycle.send_message(db, task, text, silent=True)
    if topic:
        default = bridge.settings.get_chat_policy(topic).project or bridge.settings.root
        defaults = access.build_defaults(bridge.settings, topic, default.resolve())
        conversations.update_conversation(
            db, conversation.id, address=topic, current=True, defaults=defaults
        )
        enqueue_message(db, topic, started, silent=True)


async def abandon_task(bridge: Bridge, task: Task, reason: str) -> None:
    """End a task that could not start. No turn has run in its worktree."""
    db = bridge.db

    def record_failure() -> None:
        dispatcher.stop_conversation(bridge, task.conversation, "turnbridge")
        for card in cards.list_open_cards(db, task.conversation):
            card_lifecycle.withdraw_card(db, card, "turnbridge", "Not started")
        tasks.update_task(db, task.id, state="failed", has_worktree=False)
        conversation = lifecycle.get_conversation(db, task)
        heading = Markdown(turn_results.format_heading(db, conversation))
        enqueue_message(db, conversation.address, t"{heading}It did not start. {reason}")

    await bridge.commit_with_retry(record_failure)
    if filesystem.path_exists(root := lifecycle.get_root(bridge, task)):
        await worktrees.delete_worktree(task.project, root)
