"""The names of options in a command's messages: flags, or the keys of a config."""

from typing import Any

from dpjax.app.configs.config import KINDS, Data
from dpjax.core.wording import Spelling, literal

_SETTINGS = {name for model in KINDS.values() for name in model.model_fields} - {"data"}
_FOLDER = ("out", "overwrite")


def of_command(command: str | None) -> Spelling:
    """For "mixture", "growth" or "sweep"; None is for a config that is run from Python."""

    def spell(name: str, value: Any) -> str | None:
        if name in _FOLDER:
            return command and _flag(name, value)
        if name not in _SETTINGS and name not in Data.model_fields:
            return None
        return _key(name, value) if command in ("sweep", None) else _flag(name, value)

    return spell


def command_of(manifest: dict[str, Any]) -> str | None:
    """The command that made a run."""
    if "command" in manifest:
        return manifest["command"]
    data = manifest["config"].get("data")  # only flags give it a null, which TOML lacks
    return (
        manifest["config"]["kind"] if isinstance(data, dict) and None in data.values() else "sweep"
    )


def _flag(name: str, value: Any) -> str:
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    return f"{flag} {value if str(value)[:1].isalnum() else literal(value)}"


def _key(name: str, value: Any) -> str:
    key = name if name in _SETTINGS else f"data.{name}"
    if value is None:
        return key
    return f"{key} = {str(value).lower() if isinstance(value, bool) else literal(value)}"
