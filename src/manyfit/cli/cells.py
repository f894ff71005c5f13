"""The columns of a sheet as numbers, dates or labels. Whatever could be read in two ways is refused."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from manyfit.cli import dates, numbers
from manyfit.cli.sheet import Column, Sheet, literal
from manyfit.cli.spelling import as_seen, composed, folded
from manyfit.inputs.columns import Dictionary

MISSING = ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "-", ".", "\\n"]


@dataclass(frozen=True)
class Cells:
    sheet: Sheet
    numeric: Collection[str]  # The columns that hold numbers or dates.
    decimal: str | None  # The decimal mark, if the user has said.
    conventions: dates.Conventions
    na: Sequence[str]  # Further texts that stand for a missing value.
    undated: Collection[str]  # The columns whose numbers only look like dates.

    def labels(self, name: str, levels: Sequence[str] = ()) -> Dictionary | np.ndarray:
        """The column as keys or levels. Texts stay as they are, but texts that are numbers are sorted by value.

        Where accents are typed in two ways, the label is spelled as in `levels`, or else with composed accents.
        """
        column, run = self._column(name), self.sheet.connection.execute
        if self._kind(name) != "VARCHAR":
            return self._typed(column, "stored")
        distinct = f"select distinct cell from {column.source} where cell != ''"
        found = run(f"{distinct} order by try_cast(cell as double), nfc_normalize(cell), cell").fetchall()
        missing = set(map(composed, self.na))
        texts = [text for (text,) in found if composed(text) not in missing] or [""]
        kind = f"labels{self.sheet.names.index(name)}"
        run(f"create type {kind} as enum (select unnest(?::varchar[]))", [texts])
        places = column.fetch(f"coalesce(enum_code(try_cast(nullif(cell, '') as {kind}))::integer, -1)")
        if not all(map(str.isascii, texts)):
            spelled: dict[str, str] = {}
            for text, label in zip(texts, labels := list(map(composed, texts)), strict=True):
                spelled[label] = label if label in spelled else text
            spelled |= {composed(level): level for level in levels if composed(level) in spelled}
            rank = {label: k for k, label in enumerate(spelled)}
            texts, places = list(spelled.values()), np.array([*map(rank.get, labels), -1])[places]
        self._notice_lookalikes(name, texts)
        return Dictionary(np.array(texts, object), places, True)

    def numbers(self, name: str) -> np.ndarray:
        """The column as numbers, or else as dates."""
        column, kind = self._column(name), self._kind(name)
        may_be_dates = (kind == "VARCHAR" or "INT" in kind) and folded(name) not in map(folded, self.undated)
        if may_be_dates and (values := dates.read_compact(column, self.conventions)) is not None:
            return values
        if kind != "VARCHAR":
            is_foreign = kind.startswith(("DECIMAL", "BOOLEAN", "HUGEINT"))  # NumPy has no such type of number.
            return self._typed(column, "stored::double" if is_foreign else "stored")
        others = [self._column(other) for other in self.sheet.names if other in self.numeric and other != name]
        if (values := numbers.read(column, self.decimal, others, self.na)) is not None:
            return values
        if (values := dates.read(column, self.conventions)) is not None:
            return values
        if (values := numbers.read(column := numbers.undressed(column), self.decimal, others, self.na)) is not None:
            return values
        raise numbers.refusal(column, self.decimal)

    def _typed(self, column: Column, value: str) -> np.ndarray:
        """A column of Parquet that is not text."""
        codes = numbers.missing_codes(column, self.na, ".")
        is_missing = [f"cell = {literal(text)}" for text in self.na]
        is_missing += [f"try_cast(cell as double) = '{code}'::double" for code in codes]
        return column.fetch(f"if({' or '.join(is_missing)}, null, {value})" if is_missing else value)

    def _notice_lookalikes(self, name: str, texts: Sequence[str]) -> None:
        first: dict[str, str] = {}
        if pairs := [(twin, text) for text in texts if (twin := first.setdefault(as_seen(text), text)) != text]:
            more = f" (and {len(pairs) - 1:,} more such)" * (len(pairs) > 1)
            self.sheet.notices.append(
                f"column {name!r} holds both {pairs[0][0][:40]!r} and {pairs[0][1][:40]!r}{more}, which differ only "
                "in letter case or spacing; they are kept apart, so spell them alike if they are one"
            )

    def _kind(self, name: str) -> str:
        return str(self.sheet.connection.table("cells").types[self.sheet.names.index(name)])

    def _column(self, name: str) -> Column:
        stored = f"c{self.sheet.names.index(name)}"
        cell, missing = f"{stored}::varchar", ", ".join(literal(text.lower()) for text in [*MISSING, *self.na])
        text = f"if(list_contains([{missing}], lower({cell})), null, {cell})"
        source = f"(select rowid + 1 as place, {stored} as stored, {cell} as cell, {text} as text from cells)"
        return Column(self.sheet, name, source)
