"""Sends messages, taps and wakes to a bridge that is killed repeatedly, then checks invariants.

python -m tests.crashes.crash_test KILLS [SEED]
"""

import itertools
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import anyio

from bridge import processes
from tests.fakes import telegram as faults
from tests.fakes.model import Pause, make_bash_call
from tests.fakes.server import wait_until
from tests.harness import create_harness

CHAT_IDS = (1001, 1002, 1003)
MESSAGE_TIMEOUT_SECONDS = 240  # includes restarts and backoff


class CrashTest:
    def __init__(self, harness, seed):
        self.harness, self.seed, self.random = harness, seed, random.Random(seed)
        self.chats = [harness.create_chat(chat, f"Owner {chat}") for chat in CHAT_IDS]
        self.sent_numbers = {chat.id: [] for chat in self.chats}
        self.approved, self.counts = set(), Counter()
        self.numbers = itertools.count(1)
        self.is_active = True
        harness.environment["ALLOWED_CHAT_IDS"] = ",".join(map(str, CHAT_IDS))
        harness.model.records_requests = False
        harness.model.select_step = self.choose_model_step
        harness.telegram.fault = self.choose_fault

    def choose_model_step(self, request):
        """Return the next model step. After any interruption, the model retries its command."""
        pause = Pause(self.random.uniform(0, 0.15))
        matches = re.findall(r"^(say|run) #(\d+)$", "\n".join(request.prompts), re.MULTILINE)
        if not matches or "morning briefing" in request.prompts[0]:
            return [pause, "The briefing is here."]
        verb, number = matches[-1]
        if verb == "run" and not self._has_new_tool_result(request):
            return [
                pause,
                make_bash_call(f"echo {number} >> {self.harness.directory}/ran; sleep 0.05"),
            ]
        return [pause, f"answer #{number}"]

    @staticmethod
    def _has_new_tool_result(request):
        last_message = [m for m in request.body["messages"] if m["role"] == "user"][-1]
        return "tool_result" in str(last_message) and "<turnbridge>" not in str(last_message)

    def choose_fault(self, _method, _fields):
        if self.is_active and self.random.random() < 0.06:
            self.counts["faults"] += 1
            kinds = [faults.BAD_GATEWAY, faults.DROP_BEFORE, faults.DROP_AFTER]
            return self.random.choice([*kinds, faults.make_rate_limit_error(1)])
        return None

    def send_numbered_message(self, chat, verb):
        number = next(self.numbers)
        self.sent_numbers[chat.id].append(number)
        self.counts["messages"] += 1
        chat.send_message(f"{verb} #{number}")
        return number

    async def send_messages(self, chat):
        """Send bursts of messages. The last message of a burst may need approval."""
        rng = random.Random(self.seed + chat.id)
        while self.is_active:
            for verb in [*["say"] * rng.randrange(3), rng.choice(["say", "run", "run"])]:
                number = self.send_numbered_message(chat, verb)
                await anyio.sleep(rng.uniform(0, 0.1))
            await self.tap_until_answered(chat, number, will_approve=rng.random() < 0.7)

    async def tap_until_answered(self, chat, number, will_approve):
        """Double-tap each card until the reply arrives. Only the first card can be approved."""
        tapped = set()

        def is_answered():
            recent = chat.messages[-40:]
            for card in recent:
                approve = card.buttons.get("Approve")
                if approve and approve not in tapped and f"echo {number} " in card.text:
                    label = "Approve" if will_approve and not tapped else "Deny"
                    self.approved |= {number} if label == "Approve" else set()
                    self.counts["cards"] += 1
                    tapped.add(approve)
                    chat.send_callback(card, chat.tap_button(card, label))
            return number in self.parse_finished_numbers(recent)

        await wait_until(
            is_answered,
            MESSAGE_TIMEOUT_SECONDS,
            lambda: (number, chat.texts[-8:]),
            poll_interval=0.05,
        )

    @staticmethod
    def parse_finished_numbers(messages):
        pattern = r"^answer #(\d+)|cut off twice over \w+ #(\d+)"
        matches = (re.findall(pattern, m.text, re.MULTILINE) for m in messages if not m.silent)
        return [int(answered or abandoned) for groups in matches for answered, abandoned in groups]

    async def trigger_wakes(self):
        def count_briefings():
            briefings = (m.text for m in self.chats[0].messages if "Briefing" in m.text[:40])
            return sum("is here" in text or "set it aside" in text for text in briefings)

        while self.is_active:
            initial_count = count_briefings()
            if (await self.harness.run_cli("wake", "briefing")).returncode == 0:
                self.counts["wakes"] += 1
                await wait_until(
                    lambda count=initial_count: count_briefings() > count,
                    MESSAGE_TIMEOUT_SECONDS,
                    poll_interval=0.1,
                )
            await anyio.sleep(self.random.uniform(2, 6))

    async def run_kill_loop(self, kill_count):
        bridge = self.harness.fork_bridge()
        try:
            async with anyio.create_task_group() as tasks:
                for chat in self.chats:
                    tasks.start_soon(self.send_messages, chat)
                tasks.start_soon(self.trigger_wakes)
                for _ in range(kill_count):
                    await anyio.sleep(self.random.uniform(0.2, 3))
                    assert bridge.is_alive(), "the bridge exited without being killed"
                    # Kill the bridge or its process group. Tools have their own groups.
                    self.random.choice([os.kill, os.kill, os.killpg])(bridge.pid, signal.SIGKILL)
                    await wait_until(lambda: not bridge.is_alive())  # noqa: B023
                    self.counts["kills"] += 1
                    bridge = self.harness.fork_bridge()
                self.is_active = False
            await self.harness.wait_until_idle()
            # One command runs with no kill, so the checks on commands are never vacuous.
            number = self.send_numbered_message(self.chats[0], "run")
            await self.tap_until_answered(self.chats[0], number, will_approve=True)
            self.chats[0].send_message("/help")
            await self.chats[0].wait_for_text("/stop")
            bridge.terminate()
            await wait_until(lambda: not bridge.is_alive(), timeout=10)
        finally:
            bridge.kill()
            orphans = processes.find_tagged_processes(processes.get_home_tag(self.harness.home))
            await processes.terminate_processes(processes.get_home_tag(self.harness.home))
        assert not orphans, "processes outlived the bridge"

    def check_invariants(self):
        for chat in self.chats:
            finished_numbers = self.parse_finished_numbers(chat.messages)
            deduplicated = [number for number, _ in itertools.groupby(finished_numbers)]
            assert deduplicated == self.sent_numbers[chat.id], "each message must finish, in order"
            self.counts["repeated sends"] += len(finished_numbers) - len(deduplicated)
            self.counts["set aside"] += len({t for t in chat.texts if re.search("twice.*#", t)})
        run_log = self.harness.directory / "ran"
        run_counts = Counter(map(int, run_log.read_text().split() if run_log.exists() else ()))
        assert set(run_counts) <= self.approved, "an unapproved command ran"
        assert max(run_counts.values(), default=1) == 1, "a command ran twice"
        assert "Traceback" not in self.harness.log
        return self.counts + Counter({"approved": len(self.approved), "ran": len(run_counts)})


async def run_crash_test(harness, kill_count, seed):
    crash_test = CrashTest(harness, seed)
    await crash_test.run_kill_loop(kill_count)
    return crash_test.check_invariants()


async def main(kill_count, seed=1):
    started = time.monotonic()
    directory = Path(tempfile.mkdtemp())
    print(f"Working in {directory}")
    async with create_harness(directory) as harness:
        print(
            dict(await run_crash_test(harness, kill_count, seed)),
            f"in {time.monotonic() - started:.0f} s",
        )
    shutil.rmtree(directory)  # not reached if a check failed, for debugging


if __name__ == "__main__":
    anyio.run(main, *map(int, sys.argv[1:]))
