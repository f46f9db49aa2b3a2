"""The message after a run that offers its schedule what the run skipped, or the owner approved."""

import hashlib
import json
from string.templatelib import Template
from typing import TypedDict, cast

from adapters.contract import Button
from bridge.core import access
from bridge.core.commands import Request, declare_command, parse_id
from bridge.core.outbound import enqueue_message
from bridge.domain.conversations import Conversation
from bridge.domain.prompts import Prompt
from bridge.features.wakes import card_timeouts, job_editing, job_grants, needs, triggered_runs
from bridge.features.wakes.card_timeouts import SkippedCall
from bridge.features.wakes.needs import Need, NeedFields
from bridge.features.wakes.wake_payload import WakePayload
from bridge.markup import Markdown, join_markdown
from config.errors import UserError
from stores import conversations, inbox, jobs
from stores.database import Database
from stores.jobs import Job


class Offer(TypedDict):
    token: str  # in the button; identifies the needs that its message shows
    needs: list[NeedFields]
    reruns: bool
    last_run: float | None  # the job's, before the run
    payload_prompt: int | None  # the run's prompt, if that has a payload


def send_offer(
    db: Database, job: Job, run: Conversation, prompt: Prompt, *, is_silent: bool
) -> None:
    """Name the skipped calls. After a manual run, also offer to keep the approved ones."""
    data = prompt.get_payload(WakePayload)
    skipped_calls = cast(list[SkippedCall], jobs.list_skipped_calls(db, run.id))
    proposals: list[Need | None] = [needs.load_need(c["need"]) for c in skipped_calls if c["need"]]
    if data.get("is_manual"):
        approvals = jobs.list_temporary_approvals(db, run.id)
        proposals += (card_timeouts.propose_card_need(db, card) for card in approvals)
    granted_needs = job_grants.list_granted_needs(db, job, run.project)
    new_needs = [n for n in dict.fromkeys(proposals) if n and n not in granted_needs]
    can_grant = not run.guest and jobs.has_current_prompt(db, run.id)
    new_needs = new_needs[: needs.MAX_NEEDS - len(granted_needs)] if can_grant else []
    if not (skipped_calls or new_needs):
        return
    lines: list[Template] = []
    if skipped_calls:
        lines += _format_skipped_calls(job.title, skipped_calls)
        if new_needs and data.get("payload"):
            lines.append(t"\nThis run had third-party text, which may have asked for that.")
        lines += [t"\nAllow it this from now on?"] * bool(new_needs)
        label = "Allow and rerun" if new_needs else "Run again"
    else:
        lines.append(t"Keep what you approved, for **{job.title}** alone?")
        label = "Keep"
    fields = [needs.dump_need(need) for need in new_needs]
    payload_prompt = prompt.id if data.get("payload") else None
    token = hashlib.sha256(json.dumps([fields, label, payload_prompt]).encode()).hexdigest()[:24]
    offer = Offer(
        token=token,
        needs=fields,
        reruns=bool(skipped_calls),
        last_run=job.last_run,
        payload_prompt=payload_prompt,
    )
    jobs.update_job(db, job.id, offer=offer)
    enqueue_message(
        db,
        access.get_card_address(db, run),
        join_markdown("\n", [*lines, *format_needs(new_needs)]),
        buttons=[[Button(label, f"/allowjob {job.id} {token}")]],
        silent=is_silent,
        unprompted_for=job.owner,
    )


def send_one_off_offer(db: Database, run: Conversation, prompt: Prompt, *, is_silent: bool) -> None:
    """Name the skipped calls of a run that has no job to grant them to."""
    if skipped_calls := cast(list[SkippedCall], jobs.list_skipped_calls(db, run.id)):
        enqueue_message(
            db,
            access.get_card_address(db, run),
            join_markdown("\n", _format_skipped_calls(run.title, skipped_calls)),
            buttons=[[Button("Run again", f"/rerunwake {prompt.id}")]],
            silent=is_silent,
            unprompted_for=run.owner,
        )


def _format_skipped_calls(title: str, skipped_calls: list[SkippedCall]) -> list[Template]:
    heading = t"**{title}** skipped this, since no card was answered:"
    return [heading, *(t"- {Markdown(call['summary'])}" for call in skipped_calls)]


def format_needs(listed_needs: list[Need]) -> list[Template]:
    return [t"- {need:code}" for need in listed_needs]


@declare_command("allowjob", None)
def accept_offer(request: Request) -> None:
    """Apply the argument `JOB_ID TOKEN`."""
    db, (job_id, _, token) = request.db, request.argument.partition(" ")
    job = jobs.find_job(db, parse_id(job_id))
    if not job or not (
        job.owner == request.user.user_name or job.address.chat == request.message.address.chat
    ):
        raise UserError("That schedule is over, or deleted.")
    offer = cast(Offer | None, job.offer)
    if not offer or offer["token"] != token:
        raise UserError("That button was used, or a later run or prompt has replaced it.")
    new_needs = [needs.load_need(fields) for fields in offer["needs"]]
    directory = job_editing.get_job_directory(request.bridge.settings, job)
    all_needs = [*job_grants.list_granted_needs(db, job, directory), *new_needs]
    job_grants.set_granted_needs(
        db, request.bridge.settings, job, all_needs, request.actor, request.message.sender
    )
    jobs.update_job(db, job.id, offer=None)
    lines = []
    if new_needs:
        lines = [t"✅ **{job.title}** may now:", *format_needs(new_needs), t"\nTo revoke: /grants"]
    if offer["reruns"]:
        lines.append(_rerun_job(db, job, offer, request.actor))
    request.reply_in_place(join_markdown("\n", lines))


@declare_command("rerunwake", None)
def rerun_one_off(request: Request) -> None:
    """Apply the argument `PROMPT_ID`."""
    db, prompt_id = request.db, request.argument
    prompt = inbox.find_prompt(db, parse_id(prompt_id))
    if not (prompt and prompt.kind == "wake" and (text := prompt.data.get("one_off_text"))):
        raise UserError("That button was used, or I no longer have that run.")
    run = conversations.get_conversation(db, prompt.conversation)
    if not (
        run.owner == request.user.user_name or run.address.chat == request.message.address.chat
    ):
        raise UserError("That run is not yours.")
    payload, origin = prompt.data["payload"], f"rerun:prompt:{prompt.id}"
    with db.open_transaction():
        triggered_runs.enqueue_prompt_run(
            db, run, run.title, text, payload, origin=origin, is_output_required=True
        )
        inbox.update_prompt(db, prompt.id, data=prompt.data | {"one_off_text": ""})
    request.reply_in_place(t"I am running **{run.title}** again.")


def _rerun_job(db: Database, job: Job, offer: Offer, actor: str) -> Template:
    if offer["payload_prompt"]:
        prompt = inbox.find_prompt(db, offer["payload_prompt"])
        data = prompt.data if prompt and prompt.kind == "wake" else {}
        if data.get("job") != job.id or not data.get("payload"):
            return t"\nI no longer have that run's payload, so I cannot run it again."
        triggered_runs.enqueue_job_run(db, job, data["payload"], origin=f"rerun:{job.id}")
    else:
        if run_id := jobs.find_active_run(db, job.id):
            job_editing.stop_run(db, run_id, actor, "Not run: a newer run replaced it")
        job_editing.trigger_job(db, job)
    # The rerun replaces the incomplete run, so it covers the same period.
    jobs.update_job(db, job.id, last_run=offer["last_run"], last_result="")
    return t"\nI am running **{job.title}** again."
