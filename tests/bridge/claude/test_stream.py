"""The frame parser, with no process: JSON frames in, events and a `Result` out."""

from unittest import mock

import pytest

from bridge.claude.stream import (
    LONG_CONTEXT_MESSAGE,
    OVER_BUDGET_MESSAGE,
    PROMPT_TOO_LONG_MESSAGE,
    TOOL_UNAVAILABLE_MESSAGE,
    Stream,
)
from bridge.domain.events import (
    BackgroundTasksChanged,
    MidTurnInputAccepted,
    Outage,
    ProgressNote,
    TextDelta,
    ToolEnded,
    ToolStarted,
    Usage,
)

TOOL_USE = {"type": "tool_use", "id": "call-1", "name": "Bash", "input": {"command": "ls"}}
API_ERROR = {"is_error": True, "terminal_reason": "api_error"}


@pytest.fixture
def stream():
    return Stream()


def feed_frames(stream, *frames):
    """Return the events of all `frames`, in order."""
    return [event for frame in frames for event in stream.parse_frame(frame)]


def finish_turn(stream, **fields):
    return stream.parse_result({"type": "result", **fields})


def build_delta_frame(text, **fields):
    return {"type": "stream_event", "event": {"delta": {"text": text}}, **fields}


def build_assistant_frame(*blocks, usage=None, **fields):
    """Build an `assistant` frame. A str in `blocks` becomes a text block."""
    content = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
    return {"type": "assistant", "message": {"content": content, "usage": usage}, **fields}


def build_system_frame(subtype, **fields):
    return {"type": "system", "subtype": subtype, **fields}


@pytest.mark.parametrize(
    "frame",
    [
        {},
        {"type": "unknown"},
        {"type": "system", "subtype": "unknown"},
        {"type": "stream_event", "event": {"delta": {"partial_json": "{"}}},
        {"type": "user", "message": {"content": "plain text"}},
    ],
)
def test_an_unknown_frame_is_skipped_but_counts_as_activity(stream, frame):
    assert feed_frames(stream, frame) == []
    assert stream.frame_count == 1


def test_deltas_accumulate_and_the_complete_message_replaces_them(stream):
    events = feed_frames(stream, build_delta_frame("Hel"), build_delta_frame("lo"))
    assert events == [TextDelta("Hel"), TextDelta("lo")]
    assert stream.draft == "Hello"
    feed_frames(stream, build_assistant_frame("Hello"), build_delta_frame("Bye"))
    assert stream.draft == "Hello\n\nBye"


def test_a_tool_call_splits_the_text_and_emits_a_progress_note(stream):
    events = feed_frames(stream, *map(build_assistant_frame, ("One.", "Two.", TOOL_USE)))
    assert events == [
        ProgressNote("One.\n\nTwo."),
        ToolStarted("call-1", "Bash", {"command": "ls"}, None),
    ]
    assert stream.draft == ""
    feed_frames(stream, build_assistant_frame("Three."))
    assert finish_turn(stream, result="Three.").texts == ("One.\n\nTwo.", "Three.")


def test_a_thinking_block_is_a_progress_note_and_not_part_of_the_answer(stream):
    frame = build_assistant_frame({"type": "thinking", "thinking": "Checking."})
    assert feed_frames(stream, frame) == [ProgressNote("Checking.")]
    assert finish_turn(stream).texts == ()


@pytest.mark.parametrize("content", ["a\nb", [{"text": "a"}, {"text": "b"}]])
def test_a_tool_result_ends_its_call(stream, content):
    feed_frames(stream, build_assistant_frame(TOOL_USE))
    assert stream.running_call_ids == {"call-1"}
    block = {"type": "tool_result", "tool_use_id": "call-1", "content": content, "is_error": True}
    events = feed_frames(stream, {"type": "user", "message": {"content": [block]}})
    assert events == [ToolEnded("call-1", "a\nb", True)]
    assert stream.running_call_ids == set()


def test_a_subagent_emits_tool_calls_but_no_text(stream):
    events = feed_frames(
        stream,
        build_delta_frame("Inner.", parent_tool_use_id="agent-1"),
        build_assistant_frame("Inner.", TOOL_USE, parent_tool_use_id="agent-1"),
    )
    assert events == [ToolStarted("call-1", "Bash", {"command": "ls"}, "agent-1")]
    assert (stream.draft, stream.running_call_ids) == ("", set())
    assert finish_turn(stream).texts == ()


def test_a_lone_surrogate_is_replaced(stream):
    feed_frames(stream, build_assistant_frame("a\ud83db"))
    assert finish_turn(stream).texts == ("a?b",)


def test_mid_turn_input_is_acknowledged_once(stream):
    stream.pending_input_uuids.append("input-1")
    frame = {"type": "command_lifecycle", "state": "started", "command_uuid": "input-1"}
    assert feed_frames(stream, frame | {"command_uuid": "other"}, frame, frame) == [
        MidTurnInputAccepted("input-1")
    ]


def test_a_background_task_without_a_description_gets_a_default(stream):
    frame = build_system_frame(
        "background_tasks_changed",
        tasks=[{"task_id": "a", "description": "Build"}, {"task_id": "b"}],
    )
    assert feed_frames(stream, frame) == [BackgroundTasksChanged(["Build", "a task"])]


def test_a_hook_is_pending_until_its_response_or_the_next_model_output(stream):
    started = build_system_frame("hook_started", hook_id="hook-1", hook_event="Stop")
    for frame in (build_system_frame("hook_response", hook_id="hook-1"), build_delta_frame("a")):
        feed_frames(stream, started)
        assert stream.pending_hooks == {"hook-1": "Stop"}
        feed_frames(stream, frame)
        assert stream.pending_hooks == {}


def test_an_answer_that_was_sent_early_is_not_repeated(stream):
    feed_frames(stream, build_assistant_frame("First."))
    stream.mark_answer_sent()
    assert finish_turn(stream, result="First.").texts == ()
    assert finish_turn(stream, result="Second.").texts == ("Second.",)


def test_a_blocked_prompt_reports_the_hooks_reason_for_that_turn_only(stream):
    frame = build_system_frame("informational", prompt_submit_outcome={"reason": "No deploys"})
    feed_frames(stream, frame)
    result = finish_turn(stream, result="The whole prompt")
    assert (result.texts, result.error_text) == ((), "Your hook blocked that message: No deploys")
    assert finish_turn(stream).error_text == ""


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"subtype": "error_max_budget_usd"}, OVER_BUDGET_MESSAGE),
        ({"terminal_reason": "prompt_too_long"}, PROMPT_TOO_LONG_MESSAGE),
        ({"terminal_reason": "tool_deferred_unavailable"}, TOOL_UNAVAILABLE_MESSAGE),
        (
            API_ERROR | {"api_error_status": 429, "result": "Long context is off"},
            LONG_CONTEXT_MESSAGE,
        ),
        (
            API_ERROR | {"api_error_status": 404, "result": "No such model"},
            "Claude could not finish: No such model. Try again, or /new.",
        ),
    ],
)
def test_a_permanent_error_has_a_message_and_is_no_outage(stream, fields, expected):
    result = finish_turn(stream, **fields)
    assert (result.error_text, result.outage, result.texts) == (expected, None, ())


@pytest.mark.parametrize(
    ("error", "status", "text", "expected"),
    [
        ("oauth_org_not_allowed", 403, "", "plan"),
        ("unknown", 401, "", "login"),
        ("billing_error", 400, "", "credit"),
        ("unknown", 400, "You have reached your usage limits.", "spending"),
        ("rate_limit", 429, "", "rate"),
        ("server_error", 529, "", "overload"),
        ("server_error", None, "", "network"),
    ],
)
def test_an_api_error_is_classified_as_an_outage(stream, error, status, text, expected):
    feed_frames(stream, {"type": "assistant", "error": error})
    result = finish_turn(stream, **API_ERROR, api_error_status=status, result=text)
    assert result.outage.kind == expected


@pytest.mark.parametrize(
    ("status", "expected"), [("rejected", Outage("limit", 1234)), ("allowed", Outage("rate"))]
)
def test_only_a_rejected_rate_limit_event_sets_the_reset_time(stream, status, expected):
    rate_limit = {"status": status, "resetsAt": 1234}
    feed_frames(stream, {"type": "rate_limit_event", "rate_limit_info": rate_limit})
    assert finish_turn(stream, **API_ERROR, api_error_status=429).outage == expected


@pytest.mark.parametrize(("delay_ms", "expected"), [(5000, None), (6000, Outage("overload", 6))])
def test_only_a_retry_delay_above_five_seconds_is_an_outage(stream, delay_ms, expected):
    frame = build_system_frame("api_retry", retry_delay_ms=delay_ms, error_status=529)
    with mock.patch("time.time", return_value=0):
        feed_frames(stream, frame)
    assert stream.blocking_outage == expected
    finish_turn(stream)
    assert stream.blocking_outage is None


def test_the_result_has_the_usage_and_the_context_size(stream):
    token_counts = {"input_tokens": 5, "cache_read_input_tokens": 90, "output_tokens": 7}
    feed_frames(stream, build_assistant_frame("Done.", usage=token_counts))
    usage = {"inputTokens": 5, "cacheCreationInputTokens": 20, "cacheReadInputTokens": 90}
    usage |= {"outputTokens": 7, "costUSD": 0.25, "contextWindow": 200_000}
    result = finish_turn(stream, model_usage_since_last_result={"model-1": usage})
    assert result.usage == (Usage("model-1", 25, 90, 7, 0.25),)
    assert (result.context_used, result.context_window) == (102, 200_000)
