"""Wires the bridge and runs it. `features.FEATURES` lists what is added to the core."""

import signal
import sys
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial

import anyio
import structlog

from adapters.contract import Channel
from bridge import garbage_collection, process_tracker, processes
from bridge.core import (
    access,
    background_work,
    button_commands,
    delivery,
    dispatcher,
    outage_retry,
    pairing,
    relocation,
    turn_results,
)
from bridge.core.cards import card_lifecycle, question_cards, tool_cards
from bridge.core.malformed_rows import retry_after_quarantine
from bridge.core.pool import Pool
from bridge.core.router import Router
from bridge.core.runtime import Bridge, Service, StartupHook, TurnObserver
from bridge.features import setup_features
from bridge.operations import maintenance_jobs, restart_command
from bridge.registry import Registry
from config import loading
from config.paths import Home
from config.settings import Settings
from stores import bindings, conversations, failures
from stores.database import Database

# While a worker thread computes, each system call and SQLite row of the event loop waits this long
# for the GIL. Python's default is 5 ms.
SWITCH_INTERVAL_SECONDS = 0.0002
log = structlog.get_logger()


def build_registry() -> Registry:
    registry = Registry()
    registry.add_declarations(
        button_commands, tool_cards, question_cards, background_work, outage_retry
    )
    registry.add(
        turn_results.PromptKind("message"),
        turn_results.PromptKind("card"),
        TurnObserver("relocation", relocation.observe_turn),
        Service("debounce", Bridge.debounce_changes),
        Service("dispatcher", dispatcher.run_dispatcher),
        Service("queue notices", dispatcher.watch_queues),
        Service("cards", card_lifecycle.watch_cards),
        Service("delivery", delivery.run_delivery),
        Service("background work", background_work.watch_conflict_cards),
        Service("flush", Bridge.flush_commits),
        Service("process tracker", lambda bridge: process_tracker.poll_processes(bridge.home)),
        Service("external writes", maintenance_jobs.poll_external_writes),
        Service("sleep inhibitor", maintenance_jobs.inhibit_idle_sleep),
        Service("cleanup", maintenance_jobs.run_cleanup_loop),
    )
    setup_features(registry)
    registry.add_declarations(restart_command)
    return registry


async def run_bridge(home: Home, settings: Settings, channels: Sequence[Channel]) -> None:
    """Run until a signal comes, or a channel ends. The caller holds the home's lock."""
    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # nohup
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
        async with start_bridge(home, settings, channels) as bridge:
            bridge.spawn_task(garbage_collection.run_full_collections)
            sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
            await anext(signals)
            log.info("Stopping. Unfinished work goes on at the next start.")


@asynccontextmanager
async def start_bridge(
    home: Home, settings: Settings, channels: Sequence[Channel]
) -> AsyncIterator[Bridge]:
    loading.remove_secret_variables()
    # A short busy timeout keeps the event loop responsive. Every write is retried.
    with closing(Database(home, busy_timeout_seconds=0.5)) as db:
        process_tracker.load_records(home)
        # Orphans of a bridge that was killed.
        await processes.terminate_processes(processes.get_home_tag(home))
        async with anyio.create_task_group() as tasks:
            channels_by_name = {channel.name: channel for channel in channels}
            bridge = Bridge(settings, db, channels_by_name, tasks, build_registry())
            bridge.pool = pool = Pool(bridge)
            db.on_commit = bridge.changed.notify_waiters
            router = Router(bridge)
            retry_after_quarantine(db, partial(_recover_state, bridge, router))
            tasks.start_soon(bridge.supervise_service, "pool", pool.run_maintenance)
            for service in bridge.registry.get_all(Service):
                tasks.start_soon(
                    bridge.supervise_service, service.name, partial(service.run, bridge)
                )
            for channel in channels:
                tasks.start_soon(_run_channel, bridge, channel, router)
            yield bridge
            await delivery.wait_for_pending_sends(bridge)
            tasks.cancel_scope.cancel()


async def _run_channel(bridge: Bridge, channel: Channel, router: Router) -> None:
    await bridge.supervise_service(channel.name, partial(channel.receive_messages, router))
    bridge.tasks.cancel_scope.cancel()


def _recover_state(bridge: Bridge, router: Router) -> None:
    failures.clear_failures(bridge.db)
    _initialize_owners(bridge)
    for hook in bridge.registry.get_all(StartupHook):
        hook.run(bridge)
    background_work.report_interrupted_tasks(bridge.db)
    outage_retry.release_prompts_after_restart(bridge.db)
    router.resume_interrupted_commands()


def _initialize_owners(bridge: Bridge) -> None:
    db = bridge.db
    pairing.sync_listed_owners(db, bridge.settings)
    reachable = [
        each for each in bindings.list_bindings(db) if each.chat.channel in bridge.channels
    ]
    if not reachable:
        log.info(
            "Nobody is paired yet. Run `turnbridge pair`, and send its /login line to the bot."
        )
    elif not any(
        each.address.channel in bridge.channels
        for each in conversations.list_recent_conversations(db, 1)
    ):
        first = reachable[0]  # so that the pool has a conversation to keep warm
        conversation = access.get_or_create_conversation(
            db, bridge.settings, first.chat, first, "direct"
        )
        conversations.update_conversation(db, conversation.id, active=time.time())
