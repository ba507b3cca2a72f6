"""How much one input may hold, so that a damaged or hostile file ends in an error, and not in a full memory.

Past a limit, the command ends at once with exit code 2. Of a log or other text, only the last `TEXT_BYTES` are read.
The HCL reader has limits of its own on size, nesting and steps of evaluation.
"""

from muster.model.errors import InputError

FILE_BYTES = 8 << 30
_UNPACKED_BYTES = 64 << 30
_PACKING_RATIO = 400
UNPACKED_AT_ANY_RATIO = 64 << 20
FILES = 1_000_000
ARCHIVE_DEPTH = 5
YAML_DEPTH = 200
ALIAS_BYTES = 16 << 20
TEXT_BYTES = 64 << 20


class InputLimitError(InputError):
    """Unlike damage, this ends the reading of a whole bundle."""


def check_size(origin: str, size: int) -> None:
    if size > FILE_BYTES:
        raise InputLimitError(
            f"{origin} is larger than {FILE_BYTES >> 30} GiB, the limit for one file. Split it by kind."
        )


class LimitCounter:
    """What one file, folder or archive has used, with all that is nested in it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._files = 0
        self._packed = 0
        self._unpacked = 0

    def count_file(self) -> None:
        self._files += 1
        if self._files > FILES:
            raise InputLimitError(
                f"{self._name} holds more than {FILES:,} files, which is the limit. Give a part of it."
            )

    def count_packed(self, size: int) -> None:
        self._packed += size

    def count_unpacked(self, origin: str, size: int) -> None:
        """The ratio is of what was read so far, so that a bomb is stopped at its start."""
        self._unpacked += size
        if self._unpacked > _UNPACKED_BYTES:
            limit = f"{_UNPACKED_BYTES >> 30} GiB"
        elif self._unpacked > UNPACKED_AT_ANY_RATIO + _PACKING_RATIO * self._packed:
            limit = f"{_PACKING_RATIO} times its size"
        else:
            return
        raise InputLimitError(
            f"{origin} unpacks to more than {limit}, which is the limit. If you trust it, unpack it first."
        )
