"""Marks the wheel as one for this platform, and for any Python."""

import platform
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ThisPlatform(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Not manylinux: the executable needs a C library as new as its build machine's.
        system = "macosx_11_0" if sys.platform == "darwin" else sys.platform
        build_data.update(pure_python=False, tag=f"py3-none-{system}_{platform.machine()}")
