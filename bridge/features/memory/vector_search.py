"""Embedding storage and nearest-neighbour search. Imported lazily, since it requires numpy."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bridge.features.memory.embedding import EmbeddingModel
from stores import vectors
from stores.database import Database
from stores.journal import JournalEntry
from stores.memories import Scope
from stores.vectors import BinaryVectors

MAX_EMBEDDED_CHARACTERS = 1000  # small models truncate longer input
MAX_CANDIDATES = 300
MIN_SIMILARITY = 0.2

_binary_vector_cache: dict[object, BinaryVectors] = {}


async def embed_entries(db: Database, model: EmbeddingModel, entries: list[JournalEntry]) -> None:
    embeddings = await model.embed_texts(
        [entry.text[:MAX_EMBEDDED_CHARACTERS] or "-" for entry in entries]
    )
    with db.open_transaction():
        for entry, vector in zip(entries, map(_normalize_vector, embeddings), strict=True):
            binary_vector, float16_vector = (
                _binarize_vector(vector).tobytes(),
                vector.astype("<f2").tobytes(),
            )
            vectors.store_vectors(db, entry, model.model_id, binary_vector, float16_vector)


def find_nearest_entries(
    db: Database,
    scope: Scope,
    model: EmbeddingModel,
    query_embedding: Sequence[float],
    *,
    only_notes: bool,
) -> list[int]:
    """Return entry ids in descending order of cosine similarity to `query_embedding`.

    The candidates are all notes, plus the entries nearest by Hamming distance of binary vectors.
    """
    query_vector, candidate_ids = _normalize_vector(query_embedding), []
    if not only_notes:
        query_bits = _binarize_vector(query_vector)
        layout = [("id", vectors.ID_DTYPE), ("bits", np.uint8, query_bits.shape)]
        binary_vectors = np.frombuffer(_load_binary_vectors(db, scope, model), layout)
        distances = np.bitwise_count(binary_vectors["bits"] ^ query_bits).sum(
            axis=1, dtype=np.uint16
        )
        candidate_ids = binary_vectors["id"][
            distances.argsort(kind="stable")[:MAX_CANDIDATES]
        ].tolist()
    candidates = vectors.list_candidate_vectors(db, scope, model.model_id, candidate_ids)
    float_vectors = np.frombuffer(b"".join(candidate.vector for candidate in candidates), "<f2")
    similarity = (float_vectors.reshape(len(candidates), len(query_vector)) * query_vector).sum(
        axis=1
    )
    order = np.argsort(-similarity)[:50]
    return [candidates[index].id for index in order if similarity[index] >= MIN_SIMILARITY]


def _load_binary_vectors(db: Database, scope: Scope, model: EmbeddingModel) -> bytes:
    """Return the scope's binary vectors, cached. A stale one only adds a useless candidate."""
    key = (db.home, scope.row_filter, model.model_id)
    cached = _binary_vector_cache.get(key, BinaryVectors())
    added = vectors.load_binary_vectors(db, scope, model.model_id, cached.newest)
    cached = _binary_vector_cache[key] = BinaryVectors(cached.joined + added.joined, added.newest)
    return cached.joined


def _normalize_vector(values: Sequence[float]) -> NDArray[np.float32]:
    vector = np.asarray(values, np.float32)
    return vector / np.float32(np.linalg.norm(vector) or 1)


def _binarize_vector(vector: NDArray[np.float32]) -> NDArray[np.uint8]:
    return np.packbits(vector > 0)
