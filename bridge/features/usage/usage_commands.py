"""The /usage command, which reports token usage, cost and the plan's rate limits."""

from datetime import datetime
from pathlib import Path
from string.templatelib import Template

import anyio
import structlog

from bridge import clock
from bridge.concurrency import read_in_thread
from bridge.core.commands import Request, declare_command
from bridge.features.usage import member_caps
from bridge.features.usage.report import UsageTotal, build_usage_report
from bridge.markup import Markdown, format_count, format_dollars, join_markdown
from config.errors import UserError
from stores import conversation_locks
from stores.spending import Viewer

MAX_DAYS = 90
PLAN_LIMITS_TIMEOUT_SECONDS = 10
RATE_LIMIT_WINDOW_LABELS = {
    "five_hour": "5 hours",
    "seven_day": "Week",
    "seven_day_opus": "Week, Opus",
    "seven_day_sonnet": "Week, Sonnet",
}
log = structlog.get_logger()


@declare_command("usage", "Conversation", "[DAYS]", audience="anyone")
async def show_usage(request: Request) -> None:
    """Show tokens and cost by day, person, project and model, and the plan's limits."""
    if not request.user.is_owner:
        request.reply_privately(_describe_member_usage(request))
        return
    days_argument = request.argument or "7"
    if days_argument not in map(str, range(1, MAX_DAYS + 1)):
        raise UserError(f"Give a number of days from 1 to {MAX_DAYS}, as in: /usage 30")
    try:
        with anyio.fail_after(PLAN_LIMITS_TIMEOUT_SECONDS):
            limits = await _fetch_plan_limits(request)
    except Exception as error:  # the SDK raises plain `Exception`
        log.warning("Plan limits request failed", error=repr(error))
        limits = "I could not get the plan's limits just now."
    sections = await _format_usage_sections(request, int(days_argument))
    send_reply = request.reply_privately if request.chat_access == "public" else request.send_reply
    send_reply(join_markdown("\n\n", [*sections, limits]))


def _describe_member_usage(request: Request) -> Template:
    member = request.user.user_name
    cost = format_dollars(member_caps.get_cost_today(request.db, member))
    cap = format_dollars(member_caps.get_cap(request.bridge, member))
    return t"Today you have used **{cost}** of your daily cap of {cap}."


async def _format_usage_sections(request: Request, day_count: int) -> list[Template | Markdown]:
    group_chat = request.message.address.chat if request.chat_access == "private" else None
    viewer = Viewer(request.user.user_name, group_chat)
    report = await read_in_thread(
        request.db.home, lambda db: build_usage_report(db, viewer, day_count)
    )
    period = "Today" if day_count == 1 else f"Last {format_count(day_count, 'day')}"
    period += " in this group" if group_chat else ""
    if not report.models:
        return [t"**{period}:** nothing used."]
    used_days = [day for _, day in report.days if day.input_tokens or day.cost]
    has_other_users = [user.name for user in report.users] != [viewer.owner]
    return [
        t"**{period}: {format_dollars(report.total.cost)}** at API prices",
        _format_usage_table("Day", used_days),
        *([_format_usage_table("Person", report.users)] if has_other_users else []),
        _format_usage_table("Project", report.projects),
        _format_usage_table("Model", report.models),
    ]


def _format_usage_table(heading: str, rows: list[UsageTotal]) -> Markdown:
    lines = [t"| {heading} | In | Out | Cost |", t"|---|--:|--:|--:|"]
    for row in rows:
        name = Path(row.name).name.removeprefix("claude-") if heading == "Model" else row.name
        input_tokens = _format_token_count(row.input_tokens)
        output_tokens = _format_token_count(row.output_tokens)
        lines.append(t"| {name} | {input_tokens} | {output_tokens} | {format_dollars(row.cost)} |")
    return join_markdown("\n", lines)


def _format_token_count(token_count: int) -> str:
    if token_count >= 999_500:
        return f"{token_count / 1e6:.1f}M"
    return f"{token_count / 1e3:.0f}k" if token_count >= 10_000 else str(token_count)


async def _fetch_plan_limits(request: Request) -> str:
    """Return the plan's rate limits, or "" for an API key or another provider (no plan)."""
    pool, conversation = request.bridge.pool, request.conversation
    if not (process := pool.processes.get(conversation.id)):
        # Starting a process would discard an unfinished prompt's pending tool call.
        if conversation_locks.is_in_use(request.db, conversation.id):
            return "Ask again for the plan's limits when this chat's work is done."
        process = await pool.acquire_process(conversation)
    await process.wait_until_ready()
    limits = await process.get_plan_limits()
    windows = {name: limits.get(key) for key, name in RATE_LIMIT_WINDOW_LABELS.items()}
    windows |= {
        f"Week, {window['display_name']}": window for window in limits.get("model_scoped") or ()
    }
    lines = []
    for name, window in windows.items():
        if window and window.get("utilization") is not None:
            lines.append(t"{name}: {window['utilization']:.0f}% used")
            if reset_time := window.get("resets_at"):
                reset_at = datetime.fromisoformat(reset_time).timestamp()
                lines[-1] += (
                    t", resets {clock.format_time(request.db, request.user.user_name, reset_at)}"
                )
    return join_markdown("\n", [t"**Your plan**", *lines]) if lines else ""
