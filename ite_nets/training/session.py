"""Where a fit reports its progress and keeps its checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Session:
    """The default is silent and writes nothing."""

    checkpoints: Path | None = None
    """A folder for this fit alone. Starting the same fit again with it resumes."""
    checkpoint_seconds: float = 10.0
    on_progress: Callable[[float], None] | None = None
    """Told the share of the work that is done."""
    on_scalar: Callable[[str, str, float, int], None] | None = None
    """Told a label, a tag, the mean over the members with that label, and the step."""
