"""Measures recall quality and latency: `python -m tests.benchmarks.recall [--model NAME]`."""

import argparse
import os
import random
import shutil
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path
from unittest import mock

import anyio

from bridge.features.memory import embedding, erasure_execution, erasure_plan, notes, recall
from config.paths import Home
from config.settings import Settings
from stores import journal, memories, search, vectors
from stores.database import Database
from stores.memories import Scope

SMALL_MODEL = "Xenova/all-MiniLM-L6-v2"
SCOPE = Scope("me")
DISTRACTOR_COUNT = 2000  # filler entries around the facts, with real embeddings
COMMON_WORDS = (
    "the to and a of is in it that for test file run build error fix change deploy branch commit "
    "server config update check work time day week meeting call send message note list report "
    "database cache key version release review merge log backup network app bug team office"
)
COMMON_HAN = "的是我了在不这有个你们会议测试部署项目问题今天明天时间文件更新服务器数据修改完成"
QUERIES = {
    "a rare word": "middlemarch",
    "a question": "why did the checkout test fail at random?",
    "one common word": "test",
    "the start of a common word": "tes",
    "only the commonest words": "the to and a of is in it",
    "twelve common words": "test file run build error fix change deploy branch commit server log",
    "one Chinese character": "的",
    "two Chinese characters": "会议",
    "a Chinese question": "明天的项目会议是什么时间",
}


def load_labeled_questions():
    lines = Path(__file__).with_name("recall_questions.txt").read_text("utf-8").splitlines()
    return [tuple(line.split(" | ")) for line in lines if not line.startswith("#")]


def build_vocabulary(rng):
    """Return words, the commonest first, and their cumulative weights by Zipf's law."""
    syllables = [c + v for c in "bdfgklmnprstvz" for v in "aeiou"]
    words = COMMON_WORDS.split() + ["".join(rng.choices(syllables, k=3)) for _ in range(30_000)]
    return words, list(accumulate(1 / rank for rank in range(1, len(words) + 1)))


def fill_journal(db, owner, entry_count):
    """Add and index `entry_count` synthetic journal entries, all older than a week.

    Word frequencies follow Zipf's law. Messages average 12 words and answers 70. 10% are Chinese.
    """
    rng = random.Random(1)
    words, zipf = build_vocabulary(rng)
    han = list(COMMON_HAN) + [chr(0x4E00 + rng.randrange(0x5000)) for _ in range(3000)]
    han[10:10] = ["会议", "项目", "明天", "时间"]
    last_week = time.time() - 8 * 86400

    def generate_row(number):
        source, actor, size = ("answer", "assistant", 70) if number % 2 else ("message", "Ana", 12)
        vocabulary, separator = (han, "") if number // 2 % 10 == 0 else (words, " ")
        weights = han_zipf if vocabulary is han else zipf
        text = separator.join(
            rng.choices(vocabulary, cum_weights=weights, k=rng.randint(2, 2 * size))
        )
        return last_week - 600 * (entry_count - number), owner, source, actor, text

    han_zipf = zipf[: len(han)]
    with db.open_transaction():
        sql = "INSERT INTO journal (at, owner, source, actor, text) VALUES (?, ?, ?, ?, ?)"
        db.connection.executemany(sql, map(generate_row, range(entry_count)))
        while search.index_new_entries(db):
            pass


def create_settings(name):
    """Return settings for model `name`. fastembed lacks SMALL_MODEL, so register it first."""
    if name == SMALL_MODEL:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if name not in [each["model"] for each in TextEmbedding.list_supported_models()]:
            TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384)
    return Settings(embed_model=name)


async def forget_entries(db, scope, ids):
    """Plan, approve and run an erasure with no bridge. Return the count of entries in `scope`."""
    entries = memories.list_entries_by_id(db, scope, ids)
    with mock.patch.dict(os.environ, CLAUDE_CONFIG_DIR=str(db.home.root / "claude")):
        erasure_id, _ = await erasure_execution.create_draft(db, scope, entries)
    erasure_execution.approve_draft(db, erasure_id, erasure_plan.CHOICE_FORGET)
    await erasure_execution.erase_database_content(db)
    return len(entries)


async def add_facts(db, settings):
    """Store half the facts as notes and half as journal messages, then embed all entries."""
    for number, (fact, _) in enumerate(load_labeled_questions()):
        if number % 2:
            journal.add_entry(db, "me", None, "message", "Ana", fact)
        else:
            notes.save_note(db, SCOPE, fact, "Ana")
    await recall.index_new_entries(db)
    model = embedding.get_configured_model(settings, db.home)
    while model and (entries := vectors.list_pending_entries(db, model.model_id, 16)):
        from bridge.features.memory import vector_search

        await vector_search.embed_entries(db, model, entries)


async def measure_recall_quality(db, settings):
    """Return how many questions rank their fact in the top k, for k = 1, 3 and 10."""
    ranks = []
    for fact, question in load_labeled_questions():
        texts = [entry.text for entry in await recall.search_entries(db, settings, SCOPE, question)]
        ranks += [texts.index(fact)] if fact in texts else []
    return {k: sum(rank < k for rank in ranks) for k in (1, 3, 10)}


async def fill_vectors(db, model):
    """Store random vectors. Embedding is slow, and search time does not depend on the values."""
    import numpy as np

    from bridge.features.memory import vector_search

    [sample], rng = await model.embed_texts(["sample"]), np.random.default_rng(1)

    class RandomEmbedder:
        model_id = model.model_id

        async def embed_texts(self, texts):
            return rng.normal(size=(len(texts), len(sample)))

    while entries := vectors.list_pending_entries(db, model.model_id, 5000):
        await vector_search.embed_entries(db, RandomEmbedder(), entries)


async def measure_query_latency(db, settings, query):
    times, cpu = [], time.process_time()
    for _ in range(9):
        start = time.perf_counter()
        assert await recall.search_entries(db, settings, SCOPE, query)
        times.append(1000 * (time.perf_counter() - start))
    cpu = 1000 * (time.process_time() - cpu) / len(times)
    return f"{statistics.median(times):3.0f} {max(times):3.0f} {cpu:3.0f}"


async def measure_reply_latency(directory, full_home):
    """Return the median reply latency in ms, with an empty journal and with `full_home`'s.

    Samples from the two bridges are interleaved, so machine load affects both equally.
    """
    from tests.harness import create_harness  # only this needs aiogram and the SDK

    async with (
        create_harness(directory / "empty") as empty_harness,
        create_harness(directory / "full") as full_harness,
    ):
        full_harness.home.create_private_directories()
        shutil.copy(full_home.database, full_harness.home.database)
        times = {}
        for harness in (empty_harness, full_harness):
            harness.model.records_requests = False
            await (await harness.start_bridge()).send_and_wait("warm up")
            times[harness] = []
        for number in range(100):
            for harness, samples in times.items():
                start = time.perf_counter()
                await harness.owner.send_and_wait(f"message {number}")
                samples.append(1000 * (time.perf_counter() - start))
    return [statistics.median(samples) for samples in times.values()]


def use_local_files(model_directory):
    """Make fastembed load each model from `model_directory`, in place of downloading it."""
    import fastembed

    fastembed.TextEmbedding = partial(fastembed.TextEmbedding, specific_model_path=model_directory)


async def main(directory, name, size, distractor_count):
    settings_by_mode = {"words": create_settings("off")}
    if name != "off":
        settings_by_mode["words and meaning"] = create_settings(name)
    richest_settings = list(settings_by_mode.values())[-1]
    with closing(Database(Home(directory / "home"))) as db:
        fill_journal(db, "me", distractor_count)
        await add_facts(db, richest_settings)
        print(f"Of {len(load_labeled_questions())} questions, found in the first 1, 3 and 10:")
        for mode, settings in settings_by_mode.items():
            print(f"  {mode:<26}", *(await measure_recall_quality(db, settings)).values())
        if size <= distractor_count:
            return

        fill_journal(db, "me", size - distractor_count)
        if model := embedding.get_configured_model(richest_settings, db.home):
            await fill_vectors(db, model)
        modes = " / ".join(settings_by_mode)
        print(f"Milliseconds with {size:,} entries (median, worst, CPU), by {modes}:")
        for label, query in QUERIES.items():
            times = [
                await measure_query_latency(db, settings, query)
                for settings in settings_by_mode.values()
            ]
            print(f"  {label:<26}", " / ".join(times))

        start, cpu = time.perf_counter(), time.process_time()
        await forget_entries(db, SCOPE, [1])
        megabytes = db.home.database.stat().st_size / 1e6
        elapsed, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(f"Forgetting rewrote {megabytes:.0f} MB in {elapsed:.1f} s ({cpu:.1f} s of CPU).")
    empty, full = await measure_reply_latency(directory, db.home)
    print(f"A reply takes {empty:.0f} ms with an empty journal, and {full:.0f} ms with this one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMALL_MODEL, help="one of fastembed's, or `off`")
    parser.add_argument("--entries", type=int, default=100_000, help="0 measures only quality")
    parser.add_argument("--distractors", type=int, default=DISTRACTOR_COUNT)
    parser.add_argument("--model-directory", help="an ONNX export of the model, with its tokenizer")
    arguments = parser.parse_args()
    if arguments.model_directory:
        use_local_files(arguments.model_directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        counts = (arguments.entries, arguments.distractors)
        anyio.run(main, Path(temporary_directory), arguments.model, *counts)
