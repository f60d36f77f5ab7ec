"""Sequences of text that follow a rule, so that ten million features need no list."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dunsup.stored import stored


@stored("Numbered", "prefix", "suffix", "length")
@dataclass(frozen=True)
class Numbered(Sequence[str]):
    """Names that count from 0."""

    prefix: str
    suffix: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        found = range(self.length)[at]
        return (
            [self[j] for j in found]
            if isinstance(at, slice)
            else f"{self.prefix}{found}{self.suffix}"
        )

    def __contains__(self, name: Any) -> bool:
        digits = str(name).removeprefix(self.prefix).removesuffix(self.suffix)
        return digits.isdecimal() and int(digits) < self.length and self[int(digits)] == name


@stored("Repeated", "text", "length")
@dataclass(frozen=True)
class Repeated(Sequence[str]):
    """One text, many times."""

    text: str
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, at: Any) -> Any:
        found = range(self.length)[at]
        return [self.text] * len(found) if isinstance(at, slice) else self.text

    def __contains__(self, text: Any) -> bool:
        return bool(text == self.text)
