"""The chat commands for the list of schedules."""

from string.templatelib import Template

from adapters.contract import Button
from bridge.core.commands import Request, declare_command
from bridge.features.wakes import job_editing, job_lookup, listing, pauses, time_controls
from bridge.features.wakes.listing import ListEntry, ScheduleRow
from bridge.markup import format_code_block, join_markdown
from config.errors import UserError

PAGE_SIZE = 8


@declare_command("schedules", "Schedules", "[WORDS]", audience="anyone")
async def list_schedules(request: Request) -> None:
    """List schedules and reminders, to pause, run or delete them."""
    await _show_page(request, f"0 {request.argument}")


@declare_command("jobs", None, audience="anyone")
async def show_jobs_page(request: Request) -> None:
    await _show_page(request, request.argument)


async def _show_page(request: Request, page: str) -> None:
    """Show the list page that `page` encodes as `OFFSET SEARCH`."""
    offset, _, search = page.partition(" ")
    search = search.encode()[:28].decode(errors="ignore")  # must fit in a button's command
    user_name = request.user.user_name
    entries = await job_lookup.search_visible_entries(
        request.bridge, request.conversation, user_name, search
    )
    if not entries:
        hint = 'Ask me for one: "Remind me on Friday at 9 to call the bank."'
        request.reply_in_place(
            "No schedule has those words." if search else f"Nothing is scheduled. {hint}"
        )
        return
    start = min(
        int(offset[:6]) if offset.isdecimal() else 0,
        (len(entries) - 1) // PAGE_SIZE * PAGE_SIZE,
    )
    lines, rows = [], []
    for number, entry in enumerate(entries[start : start + PAGE_SIZE], start + 1):
        lines.append(t"{number}. {_format_row(entry.row)}")
        show_button = Button(f"Show {number}", f"/job {entry.key}")
        rows.append([show_button, *_build_buttons(entry, f" {number}", f" {start} {search}")])
    if len(entries) > PAGE_SIZE:
        lines.append(t"\n{len(entries):,} in all. To narrow it down: /schedules WORDS")
        page_offsets = {"Previous": start - PAGE_SIZE, "Next": start + PAGE_SIZE}.items()
        rows.append(
            [
                Button(label, f"/jobs {page_offset} {search}")
                for label, page_offset in page_offsets
                if 0 <= page_offset < len(entries)
            ]
        )
    if request.chat_access == "direct" and (
        pause_end := pauses.get_pause_end(request.db, user_name)
    ):
        lines.append(t"\n{time_controls.format_pause(request.db, user_name, pause_end)}")
        rows.append([time_controls.RESUME_BUTTON])
    request.reply_in_place(join_markdown("\n", lines), rows)


@declare_command("job", None, audience="anyone")
def apply_job_action(request: Request) -> None:
    """Apply the argument `JOB_ID [ACTION [PAGE]]`, then show that page or the job."""
    key, action_name, page, *_ = [*request.argument.split(" ", 2), "", ""]
    if not (entry := _find_entry(request, key)):
        raise UserError("That schedule is over, or deleted.")
    row, notice = entry.row, ""
    if action := listing.parse_action(action_name):
        if not (row.owner == request.user.user_name or request.user.is_owner):
            raise UserError("That one is not yours to change.")
        notice = entry.apply_action(request.db, action, request.actor)
        request.acknowledgement = listing.ACTION_OUTCOMES[action]
        entry = _find_entry(request, key)
    if not entry:  # include the text, so an accidental deletion is recoverable
        heading = t"Cancelled:" if row.kind == "reminder" else t"Deleted **{row.label}**:"
        (request.send_reply if page else request.reply_in_place)(
            join_markdown("\n", [heading, format_code_block(row.text), notice])
        )
    if page:
        request.bridge.spawn_task(_show_page, request, page)
    elif entry:
        lines: list[Template | str] = [_format_row(entry.row), format_code_block(row.text), notice]
        if row.kind != "reminder" and not request.conversation.guest:
            lines.append(t"In {job_editing.get_job_directory(request.bridge.settings, row):code}")
            if permissions := row.list_permissions():
                lines += [t"With no card, it may:", *(t"- {each:code}" for each in permissions)]
        request.reply_in_place(
            join_markdown("\n", lines), [_build_buttons(entry), [Button("All schedules", "/jobs")]]
        )


def _build_buttons(entry: ListEntry, label_suffix: str = "", page: str = "") -> list[Button]:
    return [
        Button(f"{action.title()}{label_suffix}", f"/job {entry.key} {action}{page}")
        for action in entry.row.actions
    ]


def _format_row(row: ScheduleRow) -> Template:
    return t"**{row.label}**: {row.describe_timing()}"


def _find_entry(request: Request, key: str) -> ListEntry | None:
    entry = listing.find_entry(request.db, request.bridge.registry, key)
    user_name = request.user.user_name
    is_visible = listing.build_visibility_check(request.db, request.conversation, user_name)
    return entry if entry and is_visible(entry) else None
