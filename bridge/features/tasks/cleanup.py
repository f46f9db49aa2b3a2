"""Removes an ended task's worktree, unless it holds a file that exists nowhere else."""

import filecmp
import os
import stat
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio

from adapters.contract import RejectedError, TransientError
from bridge import git, git_layout
from bridge.core.runtime import Bridge
from bridge.features.projects import worktrees
from bridge.features.snapshots import rebuildable
from bridge.features.tasks import lifecycle, wording
from bridge.markup import format_markdown
from config import filesystem
from config.errors import UserError
from stores import conversation_locks, grants, outbox, projects, tasks
from stores.tasks import Task

RETRY_INTERVAL_SECONDS = 86400


async def remove_expired_worktree(bridge: Bridge, task: Task) -> None:
    db, root = bridge.db, lifecycle.get_root(bridge, task)
    try:
        reason = await _find_obstacle(bridge, task, root)
        if (
            not reason
            and tasks.get_task(db, task.id) == task
            and not _is_in_use(bridge, task, root)
        ):
            # From here on, a reply goes to the chat and no button acts.
            await bridge.commit_with_retry(partial(_record_removal, bridge, task))
            await _remove_worktree(bridge, task, root)
            return
    except (UserError, OSError) as error:
        reason = format_markdown(t"{error}")

    def postpone_removal() -> None:
        if tasks.get_task(db, task.id).state not in lifecycle.ENDED_STATES:
            return
        next_check, is_retained = time.time() + RETRY_INTERVAL_SECONDS, task.is_retained or reason
        columns = {"next_check": next_check, "is_retained": bool(is_retained)}
        tasks.update_task(db, task.id, has_worktree=True, **columns)
        if reason and not task.is_retained:
            text = t"I keep its worktree, {root:code}. {reason}"
            lifecycle.send_message(db, task, text, silent=True)

    await bridge.commit_with_retry(postpone_removal)


def _record_removal(bridge: Bridge, task: Task) -> None:
    tasks.update_task(bridge.db, task.id, has_worktree=False)
    outbox.clear_reply_routes(bridge.db, task.directory)
    for grant in grants.list_active_grants(bridge.db):
        if grant.directory and grant.directory.is_relative_to(task.directory):
            grants.revoke_grant(bridge.db, grant.id)


async def _remove_worktree(bridge: Bridge, task: Task, root: Path) -> None:
    conversation = lifecycle.get_conversation(bridge.db, task)
    if process := bridge.pool.processes.get(conversation.id):
        await bridge.pool.drop_process(process)
    if git_layout.find_repository(task.project):
        await worktrees.delete_worktree(task.project, root)
    await bridge.commit_with_retry(partial(tasks.update_task, bridge.db, task.id, next_check=None))
    channel = bridge.channels.get(conversation.address.channel)
    if channel and conversation.current and conversation.address.topic:
        with suppress(RejectedError, TransientError):  # a private chat's topic cannot be closed
            await channel.set_topic_closed(conversation.address, closed=True)


def _is_in_use(bridge: Bridge, task: Task, root: Path) -> bool:
    others = (
        chat
        for chat in projects.list_conversations_below(bridge.db, root)
        if chat.id != task.conversation
    )
    process = bridge.pool.processes.get(task.conversation)
    return (
        lifecycle.is_busy(bridge, task)
        or bool(process and process.has_pending_work)
        or any(chat.current or conversation_locks.is_in_use(bridge.db, chat.id) for chat in others)
    )


async def _find_obstacle(bridge: Bridge, task: Task, root: Path) -> str:
    """Return why the worktree must stay, as Markdown, or an empty string."""
    # Without `has_worktree`, a crash has interrupted the deletion.
    if not (task.has_worktree and filesystem.is_directory(root)):
        return ""
    if not (await git.run_git(root, "for-each-ref", "--count=1", "--contains=HEAD", "refs/heads")):
        return format_markdown(t"Its last commit is on no branch.")
    status = await git.get_status(root, "--untracked-files=normal")
    names = [change.name for change in status.changes]
    main_root = git_layout.require_repository(task.project).work_tree
    ignored = await worktrees.list_unrecoverable_files(root)
    names += await anyio.to_thread.run_sync(
        lambda: [name for name in ignored if not _is_replaceable(root / name, main_root / name)]
    )
    if not names:
        await worktrees.require_removable(task.project, root)
        return ""
    advice = t"To delete it, send {f'/worktree remove {task.branch}':code}."
    if status.changes:  # that command would refuse
        advice = t"Reply to have Claude commit or delete them."
    return format_markdown(t"These exist nowhere else: {wording.format_names(names)}. {advice}")


def _is_replaceable(path: Path, counterpart: Path) -> bool:
    """Return whether a tool can rebuild `path`, or the main checkout has the same content."""
    if not (status := filesystem.get_status(path, follow_symlinks=False)):
        return False  # its name is not valid UTF-8
    if stat.S_ISLNK(status.st_mode):
        return counterpart.is_symlink() and counterpart.readlink() == path.readlink()
    if stat.S_ISDIR(status.st_mode):
        names = [entry.name for entry in path.iterdir()]
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            is_marked = rebuildable.has_valid_marker(descriptor, str(path), names)
        finally:
            os.close(descriptor)
        return is_marked or all(_is_replaceable(path / name, counterpart / name) for name in names)
    if not stat.S_ISREG(status.st_mode) or (path.parent.name, path.suffix) == (
        "__pycache__",
        ".pyc",
    ):
        return True
    is_copy = filesystem.is_file(counterpart) and counterpart.resolve() != path
    return is_copy and filecmp.cmp(path, counterpart, shallow=False)
