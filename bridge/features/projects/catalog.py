"""Lists, finds, adds and removes the trusted projects."""

import difflib
import itertools
import os
import re
from collections.abc import Collection
from pathlib import Path

from bridge import protected_paths
from bridge.markup import truncate_text
from config.errors import UserError
from config.settings import Settings
from stores import conversations, forums, grants, jobs, projects
from stores.database import Database
from stores.jobs import Job
from stores.projects import Project

MAX_NAME_BYTES = 48  # the name must fit in a button's command
# Shell quotes, and a phone keyboard's smart quotes.
QUOTE_CHARACTERS = "\"'\u2018\u2019\u201c\u201d"


def list_projects(db: Database, settings: Settings) -> list[Project]:
    """Return the root project, followed by the added projects."""
    root = settings.root.resolve()  # it may have moved since the settings were loaded
    added = [project for project in projects.list_projects(db) if project.path != root]
    return [Project(generate_name(root, added), root), *added]


def generate_name(path: Path, others: list[Project]) -> str:
    """Return `path.name` as a slug, with a numeric suffix if one of `others` has that name."""
    slug = re.sub(r"[^\w.@-]+", "-", path.name).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    used_names = {project.name.casefold() for project in others}
    names = itertools.chain([slug or "root"], (f"{slug}-{n}" for n in itertools.count(2)))
    return next(name for name in names if name.casefold() not in used_names)


def find_project(candidates: list[Project], name: str) -> Project:
    by_name = {project.name.casefold(): project for project in candidates}
    if match := by_name.get(name.casefold()):
        return match
    close_matches = difflib.get_close_matches(name.casefold(), by_name, 1)
    names = truncate_text(", ".join(project.name for project in candidates), 200)
    hint = (
        f"Did you mean {by_name[close_matches[0]].name}?"
        if close_matches
        else f"Choose from: {names}"
    )
    raise UserError(f"There is no project called {name[:80]}. {hint}")


def build_candidate(db: Database, settings: Settings, directory: str, base: Path) -> Project:
    """Validate `directory`, resolved against `base`, and return it as an unsaved project."""
    path = protected_paths.expand_path(directory.strip(QUOTE_CHARACTERS), base)
    if not os.path.isdir(path):  # noqa: PTH112 (unlike Path.is_dir, it never raises)
        raise UserError(f"{str(path)[:300]} is not a folder on the computer.")
    path = path.resolve()
    if db.home.root.is_relative_to(path) or path.is_relative_to(db.home.root):
        raise UserError(
            f"{path} overlaps turnbridge's own folder, {db.home.root}. Pick one beside it."
        )
    others = list_projects(db, settings)
    if duplicate := next((project for project in others if project.path == path), None):
        raise UserError(f"{path} is already the project {duplicate.name}.")
    return Project(generate_name(path, others), path)


def add_project(db: Database, project: Project) -> None:
    with db.open_transaction():
        projects.add_project(db, project)
        forums.schedule_sync(db)


def remove_project(
    db: Database, settings: Settings, project: Project, worktrees: Collection[Path] = ()
) -> list[Job]:
    """Revoke the trust in `project`, and return the scheduled prompts that were paused.

    Its grants are revoked, and its chats switch to their configured default project. The same
    applies to `worktrees`, unless one of them is also a trusted project.
    """
    if project.path == settings.root.resolve():
        raise UserError(f"{project.name} is the root. To change it, set TURNBRIDGE_ROOT.")
    with db.open_transaction():
        projects.delete_project_by_path(db, project.path)
        forums.schedule_sync(db)
        are_shared = any(each.path in worktrees for each in list_projects(db, settings))
        directories = {project.path, *(() if are_shared else worktrees)}
        for grant in [each for path in directories for each in grants.list_active_grants(db, path)]:
            grants.revoke_grant(db, grant.id)
        for chat in projects.list_conversations_in(db, directories):
            if chat.current:
                default_path = (
                    settings.get_chat_policy(chat.address).project or settings.root
                ).resolve()
                conversations.switch_project(
                    db, chat.address, chat.session_scope, chat.owner, default_path
                )
        affected_jobs = (
            job for job in jobs.list_jobs(db) if job.kind == "prompt" and job.project in directories
        )
        active_jobs = [job for job in affected_jobs if job.next_run or job.due]
        for job in active_jobs:
            jobs.pause_job(db, job)
    return active_jobs
