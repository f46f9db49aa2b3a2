"""Locating quotations of a text."""

import io
import json

import pytest
from hypothesis import assume, given, settings, strategies

from bridge.features.memory import quotes
from bridge.features.memory.quotes import QuoteFinder


@pytest.mark.parametrize(
    ("text", "kept_texts", "source", "expected"),
    [
        ("likes tea.", [], "Bo LIKES\n tea, Al dislikes tea, Cy likes teak", ["LIKES\n tea"]),
        ("a*b (c)", [], r"see a\*b \(c\) and axb c", [r"a\*b \(c\)"]),
        ("咪咪", [], "我的猫叫咪咪啊", ["咪咪"]),
        ("Dr Lee", ["Dr Lee, on 555"], "DR LEE, on 555 is dr lee", ["dr lee"]),
        ("Dr Lee", ["see Dr Lee"], "See DR LEE or dr lee", ["dr lee"]),
        ("Dr Lee", ["dr lee"], "ask Dr Lee", ["Dr Lee"]),
        ("...", [], "and so on...", []),
        ("\\\\", [], "a\\\\b", []),
    ],
)
def test_spans_match_whole_words_outside_the_kept_texts(text, kept_texts, source, expected):
    spans = QuoteFinder([text], kept_texts).find_spans(source)
    assert [source[start:end] for start, end in spans] == expected


@settings(max_examples=50)
@given(strategies.text('aZ9é猫 \n\t\\"*.(', max_size=12))
def test_a_text_is_found_raw_and_in_json(text):
    assume(any(map(str.isalnum, text)))
    source = f"before\n{text}\nafter"
    assert QuoteFinder([text]).find_spans(source)
    assert QuoteFinder([text]).find_spans(json.dumps(source, ensure_ascii=False))


def test_a_quote_across_two_chunks_is_found():
    content = b" " * (quotes.CHUNK_BYTES - 5) + b"likes tea"
    assert QuoteFinder(["likes tea"]).search_stream(io.BytesIO(content))
    assert not QuoteFinder(["likes coffee"]).search_stream(io.BytesIO(content))
