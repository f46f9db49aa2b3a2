"""Settings that were written for another bridge."""

import pytest

from bridge.features.memory import embedding
from config import loading
from config.errors import SettingsError, UserError


async def test_run_and_doctor_name_each_variable_with_its_replacement(harness):
    harness.home.env_file.write_text("FORD_ROOT=/srv/old\ntelegram_bindings_db=b.db\nDB_PATH=\n")
    environment = {"TELEGRAM_ALLOWED_USER_IDS": "77123", "EMBED_MODEL": "nomic-embed-text"}
    for subcommand in ("run", "doctor"):
        result = await harness.run_cli(subcommand, TELEGRAM_BOT_TOKEN="", **environment)
        output = " ".join((result.stdout + result.stderr).split())
        for expected in (
            "TELEGRAM_ALLOWED_USER_IDS, in the environment",
            "Use ALLOWED_CHAT_IDS",
            "FORD_ROOT, in",
            "Use TURNBRIDGE_ROOT",
            "telegram_bindings_db, in",
            "turnbridge config set ollama_base_url",
        ):
            assert expected in output
        for unexpected in ("DB_PATH", "77123", "fastembed is needed", "are not settings"):
            assert unexpected not in output


async def test_a_toml_key_and_an_ollama_model_get_the_same_advice(harness):
    settings = loading.validate_layer({"embed_model": "nomic-embed-text"}, "")
    with pytest.raises(UserError, match="config set ollama_base_url"):
        await embedding.get_configured_model(settings, harness.home).embed_texts(["text"])
    with_server = settings.model_copy(update={"ollama_base_url": "http://ollama.invalid"})
    assert not loading.list_migration_notices(harness.home, with_server)
    harness.home.config_file.write_text('ford_root = "/srv/old"')
    with pytest.raises(SettingsError, match=r"ford_root is not a setting\. Use TURNBRIDGE_ROOT"):
        loading.load_settings(harness.home)
