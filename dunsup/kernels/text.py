"""A scan of CSV text, where a regular expression would take longer than parsing it."""

from dunsup.kernels.jit import Array, kernel

_LINE_FEED, _ZERO, _NINE, _X = b"\n09x"


@kernel
def has_padded_cell(text: Array, delimiter: int) -> bool:
    """Whether any cell but the first of these bytes may be a number spelt like 007 or 0x1F."""
    found = False
    for i in range(len(text) - 2):
        before, second = text[i], text[i + 2]
        starts = (before == delimiter) | (before == _LINE_FEED)
        goes_on = ((second >= _ZERO) & (second <= _NINE)) | ((second | 32) == _X)
        found |= starts & (text[i + 1] == _ZERO) & goes_on
    return found
