"""Selects rows of a table that has the columns `id` and `name`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RowFilter:
    id: int | None = None
    name: str | None = None  # matches in any case

    @property
    def condition(self) -> tuple[str, list[object]]:
        """The SQL condition, and its arguments."""
        if self.name is not None:
            return "casefold(name) = ?", [self.name.casefold()]
        return ("TRUE", []) if self.id is None else ("id = ?", [self.id])


ALL_ROWS = RowFilter()
