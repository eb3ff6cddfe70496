"""The plugin's settings, from the top-level `plugins` block of Datasette's configuration."""

from typing import Any

from ..imaging.decode import DEFAULT_MAX_MEGAPIXELS

PLUGIN = "datasette-colorhist"
DEFAULT_MAX_UPLOAD_MB = 64


def get_max_upload_mb(datasette: Any) -> float:
    return _get_number(datasette, "max_upload_mb", DEFAULT_MAX_UPLOAD_MB)


def get_max_megapixels(datasette: Any) -> float:
    return _get_number(datasette, "max_megapixels", DEFAULT_MAX_MEGAPIXELS)


def _get_number(datasette: Any, name: str, default: float) -> float:
    return float((datasette.plugin_config(PLUGIN) or {}).get(name, default))


def get_table_settings(datasette: Any, database: str, table: str) -> dict[str, Any]:
    """Return the settings that a table's `plugins` block may override, with defaults."""
    # Datasette 1.0 does not fall back to the top level by itself.
    instance_config = datasette.plugin_config(PLUGIN) or {}
    table_config = datasette.plugin_config(PLUGIN, database=database, table=table) or {}
    settings: dict[str, Any] = (
        {"caption": [], "link": None, "originals": False} | instance_config | table_config
    )
    caption = settings["caption"]
    return settings | {"caption": [caption] if isinstance(caption, str) else caption}
