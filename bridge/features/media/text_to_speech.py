"""Synthesizes a voice note for each answer after its text is enqueued, if /voice is on."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import anyio

from adapters.contract import TransientError
from adapters.markup.parser import parse_markdown
from bridge.core import access, unattended_output
from bridge.core.outbound import enqueue_message, spool_file
from bridge.core.runtime import Bridge, Turn
from bridge.domain.conversations import Conversation
from bridge.features.media import speech_engines
from bridge.features.media.retries import call_with_retries
from bridge.features.media.speech_engines import SpeechError
from config.errors import UserError
from config.installation import get_extra_install_command, has_extra
from config.redaction import redact_secrets
from config.settings import Settings
from stores import inbox

MAX_SPEECH_CHARACTERS = 4000  # OpenAI's limit is 4,096
# Other prompts' results may not be for the chat.
SPOKEN_PROMPT_KINDS = ("message", "card", "poll", "wake")
_synthesis_lock = anyio.Lock()


def observe_turn(turn: Turn) -> None:
    async def send_voice_note_after_turn() -> None:
        await turn.ended.wait()
        texts = list(turn.result.texts) if turn.result else []
        if turn.conversation.is_unattended:
            texts = unattended_output.remove_silence_marker(texts)
        if texts and inbox.get_prompt_state(turn.db, turn.prompt.id) == "done":
            async with _synthesis_lock:
                await _send_voice_note(turn.bridge, turn.conversation, texts[-1])

    if turn.conversation.voice and turn.prompt.kind in SPOKEN_PROMPT_KINDS:
        turn.bridge.spawn_task(send_voice_note_after_turn)


def check_setup(settings: Settings) -> None:
    if settings.tts_url:
        return
    if not settings.piper_voice:
        remedy = "Set TURNBRIDGE_TTS_URL to a speech service, or TURNBRIDGE_PIPER_VOICE to a voice"
    elif not settings.piper_voice.is_file():
        remedy = "Set TURNBRIDGE_PIPER_VOICE to a file that exists"
    elif not shutil.which("piper"):
        remedy = "Install the piper program (uv tool install piper-tts)"
    elif not has_extra("voice"):
        remedy = f"Install the voice extra ({get_extra_install_command('voice')})"
    else:
        return
    raise UserError(f"I can't speak yet. {remedy}, and restart me.")


def extract_speech_text(markdown: str) -> str:
    """Return the plain text of `markdown`, without markup, code blocks, URLs or secrets."""
    text = "\n".join(_extract_text_lines(redact_secrets(markdown)[: 10 * MAX_SPEECH_CHARACTERS]))
    text = re.sub(r"https?://\S+", "a link", redact_secrets(text))
    if len(text) <= MAX_SPEECH_CHARACTERS:
        return text
    return text[:MAX_SPEECH_CHARACTERS].rsplit(maxsplit=1)[0] + "… The rest is in the text."


def _extract_text_lines(markdown: str) -> Iterator[str]:
    for block in parse_markdown(markdown):
        fragments = (
            " " if "break" in token.type else token.content for token in block.children or []
        )
        if line := "".join(fragments).strip():
            yield line


async def _send_voice_note(bridge: Bridge, conversation: Conversation, answer: str) -> None:
    address = conversation.address
    if conversation.guest:
        answer = access.mask_for_guests(conversation, answer)
    text = await anyio.to_thread.run_sync(extract_speech_text, answer)
    if not re.search(r"\w", text):
        return
    try:
        check_setup(bridge.settings)
        audio = await call_with_retries(partial(_synthesize_speech, bridge.settings, text))
    except (SpeechError, TransientError) as error:
        notice = t"I could not speak that ({error}). /voice off stops me trying."
        enqueue_message(bridge.db, address, notice, silent=True)
    except UserError as error:
        enqueue_message(bridge.db, address, t"{error}", silent=True)
    else:
        file = await anyio.to_thread.run_sync(spool_file, bridge.home, "answer.ogg", audio, "voice")
        # The text already notified the user.
        enqueue_message(bridge.db, address, "", file=file, silent=True)


async def _synthesize_speech(settings: Settings, text: str) -> bytes:
    """Return `text` as Ogg Opus audio, which chat apps play as a voice note."""
    if settings.tts_url:
        request = {"model": settings.tts_model, "voice": settings.tts_voice, "input": text}
        request["response_format"] = "opus"
        url = f"{settings.tts_url}/audio/speech"
        return await speech_engines.post_request(url, settings.tts_api_key, json=request)
    with tempfile.TemporaryDirectory() as directory:  # Piper cannot write a WAV's length to a pipe
        wav_path = Path(directory) / "answer.wav"
        piper_command = [
            "piper",
            "--model",
            str(settings.piper_voice),
            "--output_file",
            str(wav_path),
        ]
        await speech_engines.run_subprocess(piper_command, text.encode())
        return await speech_engines.run_subprocess(
            [*speech_engines.WORKER_COMMAND, "opus"], await anyio.Path(wav_path).read_bytes()
        )
