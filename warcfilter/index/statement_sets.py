"""Numbers the distinct values of the `statements` column, so that each is judged once however often it recurs."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from warcfilter.index.schema import decode_statements
from warcfilter.model import Statement

Answer = TypeVar("Answer")


class StatementSets(Generic[Answer]):
    def __init__(self, judge: Callable[[tuple[Statement, ...]], Answer]) -> None:
        self._judge = judge
        self.numbers: dict[str, int] = {}
        self.answers: list[Answer] = []

    def split(self, column: pa.Array) -> tuple[list[int], NDArray[np.int32]]:
        """The number of each distinct value in the column, and each row's place in that list."""
        column = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        return [self._number(text) for text in column.dictionary.to_pylist()], column.indices.to_numpy()

    def _number(self, text: str) -> int:
        if text not in self.numbers:
            self.numbers[text] = len(self.answers)
            self.answers.append(self._judge(decode_statements(text)))
        return self.numbers[text]
