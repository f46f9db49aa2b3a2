"""Commands that add projects, and switch a chat between projects and worktrees."""

from pathlib import Path
from string.templatelib import Template
from typing import TypedDict

from adapters.contract import Button, Buttons, arrange_buttons
from bridge.core import relocation
from bridge.core.cards import call_views, card_lifecycle
from bridge.core.commands import Request, declare_command
from bridge.core.outbound import enqueue_message
from bridge.core.runtime import Bridge
from bridge.domain.cards import Card
from bridge.features.projects import audience, catalog, project_status, trust, worktrees
from bridge.markup import Markdown, join_markdown
from config.errors import UserError
from stores import conversation_locks, conversations, inbox, projects
from stores.projects import Project

MAX_BUTTONS = 40


class TrustPayload(TypedDict):
    survey: str  # the scan report that the card shows


class WorktreePayload(TypedDict):
    branch: str
    names: list[str]  # the unrecoverable files that the card lists


@declare_command("projects", "Projects")
def list_projects(request: Request) -> None:
    """List the projects, and what each is doing."""
    available, current_path = _list_available_projects(request), request.conversation.project
    paths = [project.path for project in available]
    chats = [
        chat
        for chat in projects.list_conversations_in(request.db, paths)
        if audience.is_visible_from(request.conversation, chat)
    ]
    statuses = project_status.describe_projects(request.db, request.user.user_name, paths, chats)
    lines = [
        t"- **{project.name}**{t' (here)' if project.path == current_path else ''}: "
        t"{statuses[project.path]} · {project.path:code}"
        for project in available
    ]
    if all(project.path != current_path for project in available):
        lines.append(t"\nThis chat is in {current_path:code}.")
    if len(available) == 1:
        lines.append(t"\nAdd another with /project\\_add PATH.")
    other_names = [project.name for project in available if project.path != current_path]
    request.send_reply(join_markdown("\n", lines), _build_buttons("/switch", other_names))


@declare_command("switch", "Projects", "NAME")
def switch_project(request: Request) -> None:
    """Move this chat to another project. Each keeps its session."""
    if not request.argument:
        list_projects.handler(request)
        return
    project = catalog.find_project(_list_available_projects(request), request.argument)
    if not (project.path.is_dir() or project.path == request.bridge.settings.root):
        raise UserError(f"The folder {project.path} is missing. Put it back first.")
    _switch_directory(request, project.path)


@declare_command("project_add", "Projects", "PATH")
def request_project_trust(request: Request) -> None:
    """Add a folder as a project, after seeing what it would start."""
    if not request.argument:
        raise UserError("Name the folder, such as /project_add ~/code/shop")
    post_trust_card(request, request.argument, "project")


def post_trust_card(request: Request, directory: str, kind: str, **payload: object) -> None:
    """Ask whether to trust `directory`. The handler of `kind` calls `add_trusted_project`."""
    bridge, conversation = request.bridge, request.conversation
    project = catalog.build_candidate(request.db, bridge.settings, directory, conversation.project)
    scan_report, summary = trust.scan_directory(project.path), t"{project.path:code}"
    detail, file = call_views.render_detail(bridge.home, call_views.CallView("", "", scan_report))
    findings = (
        t"{trust.FINDINGS_WARNING}\n{Markdown(detail)}"
        if scan_report
        else trust.NO_FINDINGS_MESSAGE
    )
    body = t"**Trust this folder?** {summary}\nClaude may then read and edit it. {findings}"
    choices = [("yes", "Trust and add", "Trusted"), ("no", "Cancel", "Cancelled")]
    data = {**payload, **TrustPayload(survey=scan_report)}
    card_lifecycle.post_card(
        request.db,
        kind,
        conversation,
        summary,
        body,
        choices,
        file=file,
        directory=project.path,
        data=data,
    )


def add_trusted_project(bridge: Bridge, card: Card) -> Project | None:
    """Add the project of a decided trust card. Return None if it was not approved."""
    if card.state != "approved" or not card.directory:
        return None
    project = catalog.build_candidate(
        bridge.db, bridge.settings, str(card.directory), card.directory
    )
    if (project.path, trust.scan_directory(project.path)) != (
        card.directory,
        card.get_payload(TrustPayload)["survey"],
    ):
        raise UserError("That folder has changed since this card. Send /project_add again.")
    catalog.add_project(bridge.db, project)
    return project


@card_lifecycle.declare_decision_handler("project")
def _handle_trust_decision(bridge: Bridge, card: Card) -> None:
    if not (project := add_trusted_project(bridge, card)):
        return
    notice = t"Added **{project.name}**."
    enqueue_message(
        bridge.db,
        card.address,
        notice,
        buttons=[[Button("Switch to it", f"/switch {project.name}")]],
    )


@declare_command("worktree", "Projects", "[remove] BRANCH")
async def handle_worktree_command(request: Request) -> None:
    """Give this chat its own git worktree, on a branch of its own."""
    db, home, project = request.db, request.bridge.home, request.conversation.project
    match request.argument.split():
        case []:
            worktree_paths = await worktrees.get_paths_by_branch(project)
            lines = [t"- **{name}**: {path:code}" for name, path in worktree_paths.items()]
            other_branches = [name for name, path in worktree_paths.items() if path != project]
            text = join_markdown("\n", [*lines, t"\nMake one with /worktree BRANCH."])
            request.send_reply(
                text,
                _build_buttons("/worktree", list(filter(worktrees.is_valid_name, other_branches))),
            )
        case ["remove", branch]:
            await _request_removal(request, branch)
        case [branch] if branch != "remove":
            directory, is_new = await worktrees.ensure_worktree(home, project, branch)
            if all(available.path != directory for available in _list_available_projects(request)):
                origin = projects.get_worktree_origin(db, project) or project
                projects.set_worktree_origin(db, directory, origin)
            notice = t"I made a worktree on the branch {branch:code}, with committed files only.\n"
            if is_new and (filters := await worktrees.list_filters(directory)):
                notice += t"{worktrees.describe_filters(filters)}\n"
            _switch_directory(request, directory, notice if is_new else t"")
        case _:
            raise UserError("Send /worktree BRANCH, or /worktree remove BRANCH.")


async def _request_removal(request: Request, branch: str) -> None:
    bridge, conversation = request.bridge, request.conversation
    root = await _find_removable_worktree(bridge, conversation.project, branch)
    if not (names := await worktrees.list_unrecoverable_files(root)):
        await worktrees.remove_worktree(conversation.project, root)
        request.send_reply(_describe_removal(branch))
        return
    detail, file = call_views.render_detail(
        bridge.home, call_views.CallView("", "", "\n".join(names))
    )
    summary = t"the worktree of {branch:code}"
    body = (
        t"**Delete {summary}, with these files?** git ignores them, so no commit can bring them "
        t"back.\n{Markdown(detail)}"
    )
    choices = [("yes", "Delete them all", "Deletion approved"), ("no", "Keep", "Kept")]
    data = WorktreePayload(branch=branch, names=names)
    card_lifecycle.post_card(
        request.db,
        "worktree",
        conversation,
        summary,
        body,
        choices,
        file=file,
        directory=root,
        data=data,
    )


@card_lifecycle.declare_decision_handler("worktree")
async def _remove_worktree(bridge: Bridge, card: Card) -> None:
    if card.state != "approved" or not card.conversation:
        return
    project, branch = (
        conversations.get_conversation(bridge.db, card.conversation).project,
        card.get_payload(WorktreePayload)["branch"],
    )
    root = await _find_removable_worktree(bridge, project, branch)
    unlisted_names = set(await worktrees.list_unrecoverable_files(root)) - set(
        card.get_payload(WorktreePayload)["names"]
    )
    if root != card.directory or unlisted_names:
        raise UserError(
            "Nothing was deleted, since the worktree has files that the card did not list. "
            f"Send /worktree remove {branch} again."
        )
    await worktrees.remove_worktree(project, root)
    enqueue_message(bridge.db, card.address, _describe_removal(branch))


async def _find_removable_worktree(bridge: Bridge, project: Path, branch: str) -> Path:
    busy_ids = {prompt.conversation for prompt in inbox.list_all_unfinished_prompts(bridge.db)}
    busy_ids |= conversation_locks.get_active_locks(bridge.db).keys()
    used_paths = [
        chat.project for chat in projects.list_owner_conversations(bridge.db) if chat.current
    ]
    # `busy_ids` includes child runs, which are not chats.
    used_paths += [
        conversations.get_conversation(bridge.db, busy_id).project for busy_id in busy_ids
    ]
    return await worktrees.find_removable_worktree(bridge.home, project, branch, used_paths)


def _describe_removal(branch: str) -> Template:
    return t"Removed the worktree. The branch {branch:code} is kept."


def _list_available_projects(request: Request) -> list[Project]:
    """Return the known projects, plus the one that the settings assign to this chat."""
    settings = request.bridge.settings
    relocation.follow_moves(request.db)
    available = catalog.list_projects(request.db, settings)
    policy = settings.get_chat_policy(request.message.address)
    path = policy.project and policy.project.resolve()
    if path and all(project.path != path for project in available):
        available.append(Project(catalog.generate_name(path, available), path))
    return available


def _switch_directory(request: Request, directory: Path, prefix: Template = t"") -> None:
    db, previous = request.db, request.conversation
    assert not previous.guest  # these commands run only in chats that no guest can read
    with db.open_transaction():
        current = conversations.switch_project(
            db, previous.address, previous.session_scope, previous.owner, directory
        )
        request.send_reply(t"{prefix}{project_status.format_switch_notice(db, previous, current)}")


def _build_buttons(command_name: str, names: list[str]) -> Buttons:
    return arrange_buttons(
        [Button(name, f"{command_name} {name}") for name in names[:MAX_BUTTONS]], 2
    )
