"""One of several consecutive parts of an input, for jobs that share it without talking to each other."""

import re
from dataclasses import dataclass

from isthmus.data import conversion
from isthmus.errors import IsthmusError


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, given: str | tuple[int, int]) -> "Shard":
        """From `"I/N"` or `(I, N)`."""
        text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not found or int(found[1]) >= int(found[2]):
            raise IsthmusError(f"a shard is I/N, where I counts from 0 to N - 1, as in 0/8; not {text}")
        return cls(int(found[1]), int(found[2]))

    def records(self, total: int) -> range:
        """Its share of so many records. The first shard always has the first record.

        Shares are whole chunks, so that their batches, and so their rounding, are those of the whole input.
        """
        size = conversion.CHUNK_RECORDS
        chunks = -(-total // size)
        start, stop = (-(-chunks * end // self.count) * size for end in (self.index, self.index + 1))
        return range(min(start, total), min(stop, total))


WHOLE = Shard(0, 1)
