"""What a config says about its rotary position embeddings."""

from typing import Any


def rope_settings(config: Any, rope_type: str) -> list[dict[str, Any]]:
    """The settings that are of this type. They may be given for each kind of layer."""
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [
        settings
        for settings in (rope, *rope.values())
        if isinstance(settings, dict) and settings.get("rope_type") == rope_type
    ]


def rope_switch_of(config: Any) -> int | None:
    """With LongRoPE, the length past which every position of an input is rotated otherwise."""
    settings = rope_settings(config, "longrope")
    return settings[0]["original_max_position_embeddings"] if settings else None
