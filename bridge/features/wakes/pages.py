"""The dashboard page for an owner's reminders, scheduled prompts and built-in wakes."""

from functools import partial

from bridge.core.work_snapshot import get_conversation_status
from bridge.features.wakes import listing
from bridge.features.wakes.listing import ScheduleSource
from bridge.web.routing import (
    RequestContext,
    TemplateValues,
    declare_action,
    declare_page,
    format_outcome,
    require_found,
)
from schedules.built_in import PROMPTS


@declare_page("/schedules", "schedules")
def render_schedules(request: RequestContext) -> TemplateValues:
    all_entries = listing.iterate_entries(
        request.db, request.bridge.registry.get_all(ScheduleSource)
    )
    entries = [entry for entry in all_entries if entry.row.owner == request.current_user_name]
    matches = [entry for entry in entries if entry.matches_search(request.get_parameter("q"))]
    values: TemplateValues = {"total": len(entries), "default_prompts": PROMPTS.values()}
    values["get_status"] = partial(get_conversation_status, request.db)
    return values | request.paginate_list(matches, "q")


@declare_action("/schedules/{id}/{change}")
async def apply_job_action(request: RequestContext) -> str:
    key = request.get_parameter("id")
    entry = require_found(listing.find_entry(request.db, request.bridge.registry, key))
    require_found(entry.row.owner == request.current_user_name)
    action = require_found(listing.parse_action(request.get_parameter("change")))
    notice = entry.apply_action(request.db, action, request.actor)
    notice = notice or ("The result goes to its chat." if action == "run" else "")
    return format_outcome(listing.ACTION_OUTCOMES[action], entry.row.label, notice)
