"""What the general rules for small configurations cannot guess."""

from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {}
