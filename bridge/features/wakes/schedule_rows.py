"""The jobs' rows in the list of schedules."""

from collections.abc import Iterator
from functools import partial

from bridge.features.wakes import job_editing, job_grants
from bridge.features.wakes.listing import BUILT_IN_KIND, Action, ScheduleRow
from stores import jobs
from stores.database import Database
from stores.jobs import Job
from stores.row_filter import RowFilter


def list_rows(db: Database, row_filter: RowFilter) -> Iterator[ScheduleRow]:
    for job in jobs.iterate_jobs(db, row_filter=row_filter):
        actions: list[Action] = ["resume" if job.is_paused else "pause", "run"]
        yield ScheduleRow(
            id=job.id,
            name=job.name,
            label=job_editing.format_job_label(job),
            kind=BUILT_IN_KIND if job.is_built_in else job.kind,
            text=job_editing.get_job_text(job),
            describe_timing=partial(job_editing.describe_schedule, db, job),
            owner=job.owner,
            address=job.address,
            session_scope=job.session_scope,
            project=job.project,
            list_permissions=partial(_list_permissions, db, job),
            is_paused=job.is_paused,
            failure_count=job.failures,
            find_active_run=partial(jobs.find_active_run, db, job.id),
            actions=actions if job.is_built_in else [*actions, "delete"],
        )


def _list_permissions(db: Database, job: Job) -> list[str]:
    return [str(need) for need in job_grants.list_granted_needs(db, job)]
