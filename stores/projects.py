"""The directories that an owner has registered as trusted, and their conversations."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bridge.domain.conversations import Conversation
from config.address import Address
from stores.database import Database


@dataclass(frozen=True)
class Project:
    name: str
    path: Path


@dataclass(frozen=True)
class SessionScope:
    """A snapshot of the conversation that last ran a session."""

    session: str
    address: Address
    session_scope: str
    owner: str
    resumable: bool  # neither a guest's nor a child run's


def list_projects(db: Database) -> list[Project]:
    return db.fetch_all(Project, "SELECT name, path FROM projects ORDER BY id")


def add_project(db: Database, project: Project) -> None:
    db.insert_row("projects", name=project.name, path=project.path)


def delete_project_by_path(db: Database, path: Path) -> None:
    db.execute_write("DELETE FROM projects WHERE path = ?", path)


def list_owner_conversations(db: Database) -> list[Conversation]:
    """Return the owners' conversations, most recently active first, excluding child runs."""
    return _list_owner_conversations(db, "TRUE")


def list_conversations_in(db: Database, paths: Iterable[Path]) -> list[Conversation]:
    """Return those of `list_owner_conversations` whose project is one of `paths`."""
    condition = "project IN (SELECT value FROM json_each(?))"
    return _list_owner_conversations(db, condition, list(map(str, paths)))


def list_conversations_below(db: Database, root: Path) -> list[Conversation]:
    """Return those of `list_owner_conversations` whose project is `root`, or is inside it."""
    return _list_owner_conversations(db, "instr(project || '/', ?) = 1", f"{root}/")


def _list_owner_conversations(
    db: Database, condition: str, *arguments: object
) -> list[Conversation]:
    sql = f"""SELECT * FROM conversations WHERE NOT guest AND kind = 'chat' AND {condition}
              ORDER BY active DESC"""
    return db.fetch_all(Conversation, sql, *arguments)


def list_current_addresses(db: Database, chat: Address, session_scope: str) -> list[Address]:
    """Return the addresses in `chat` where `session_scope` has a conversation, newest first.

    One in a temporary worktree is omitted.
    """
    sql = """SELECT address FROM conversations WHERE current AND session_scope = ?2
             AND project NOT IN (SELECT path FROM worktrees WHERE is_temporary)
             AND (address = ?1 OR address GLOB ?1 || ':*') ORDER BY active DESC"""
    return [Address.parse(address) for address in db.fetch_column(sql, chat, session_scope)]


def find_session_conversation(db: Database, session: str) -> Conversation | None:
    return db.fetch_one(Conversation, "SELECT * FROM conversations WHERE session = ?", session)


def list_session_scopes(db: Database) -> list[SessionScope]:
    sql = "SELECT session, address, session_scope, owner, resumable FROM session_scopes"
    return db.fetch_all(SessionScope, sql)


def has_other_users(db: Database, project: Path, owner: str) -> bool:
    """Return whether a guest, or an owner other than `owner`, has a conversation in `project`."""
    sql = "SELECT 1 FROM conversations WHERE project = ? AND (guest OR owner != ?) LIMIT 1"
    return bool(db.fetch_value(sql, project, owner))


def list_stored_paths(db: Database) -> list[Path]:
    """Return each project's and conversation's directory, except the removed worktrees of tasks."""
    sql = """SELECT path FROM projects UNION SELECT project FROM conversations WHERE id NOT IN (
                 SELECT conversation FROM tasks WHERE NOT has_worktree AND state != 'creating')
             ORDER BY 1"""
    return [Path(path) for path in db.fetch_column(sql)]


def list_paths_by_name(db: Database, name: str) -> list[Path]:
    """Return the projects, present or former, whose directory is called `name`."""
    sql = """SELECT path FROM projects WHERE substr(path, -length(?1)) = ?1
             UNION SELECT project FROM conversations WHERE substr(project, -length(?1)) = ?1
             AND NOT guest AND project NOT IN (SELECT path FROM worktrees WHERE is_temporary)"""
    return [Path(path) for path in db.fetch_column(sql, f"/{name}")]


def record_move(db: Database, former_path: Path) -> None:
    """Record `former_path`. Call before `maintenance.rewrite_paths`, which updates `project`."""
    db.execute_write("INSERT OR IGNORE INTO project_moves VALUES (?1, ?1)", former_path)


def list_locations(db: Database, project: Path) -> list[Path]:
    """Return the current path of `project`, followed by its former paths."""
    sql = "SELECT former_path FROM project_moves WHERE project = ?"
    return [project, *map(Path, db.fetch_column(sql, project))]


def set_worktree_origin(
    db: Database, worktree: Path, project: Path, *, is_temporary: bool = False
) -> None:
    sql = """INSERT INTO worktrees VALUES (?, ?, ?)
             ON CONFLICT DO UPDATE SET project = excluded.project"""
    db.execute_write(sql, worktree, project, is_temporary)


def get_scope_project(db: Database, directory: Path) -> Path:
    """Return the directory whose grants and notes apply: a temporary worktree uses its origin's."""
    sql = "SELECT project FROM worktrees WHERE path = ? AND is_temporary"
    return Path(db.fetch_value(sql, directory) or directory)


def get_worktree_origin(db: Database, worktree: Path) -> Path | None:
    origin = db.fetch_value("SELECT project FROM worktrees WHERE path = ?", worktree)
    return Path(origin) if origin else None


def get_main_project(db: Database, directory: Path) -> Path:
    """Return the project that `directory` is a worktree of, or else `directory`."""
    return get_worktree_origin(db, directory) or directory
