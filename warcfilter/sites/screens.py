"""The screens of many sites as small Bloom filters, and the test of a whole column of paths against them.

Of each prefix and word, a filter holds a hash of the last eight bytes. Masks say where it is worth looking: in which
paths a prefix may stand, at which lengths one ends, and at which characters a word does. The test may stop a path that
the screen would pass, which only costs time, but it never passes one that the screen stops.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warcfilter.arrays import Hashes, Mask, Numbers, bytes_of, count_in_each
from warcfilter.signals.parsers.screen import Screen
from warcfilter.storage.sorted_keys import Records


def _mixed(numbers: Hashes) -> Hashes:
    """Scramble each number, so that every bit of the result depends on all of its bits (SplitMix64)."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


FILTER = np.dtype(
    [
        ("prefix_initials", "<u4"),  # Bit N is set if a prefix's second byte, after the slash, is N, modulo 32.
        ("prefix_lengths", "<u4"),  # Bit N is set if a prefix has N + 1 bytes.
        ("word_lengths", "u1"),  # Likewise.
        ("word_ends", "<u8"),  # Bit N is set if a word's last byte is N, modulo 64.
        ("first_cell", "<u4"),
        ("cells", "<u2"),
    ]
)
"""Describes one screen, whose bits lie in a run of 64-bit cells."""
_LONGEST_PREFIX = 32
_ANY_INITIAL = (1 << 32) - 1
_WINDOW = 8
_PATTERNS_PER_CELL = 1.5  # With six bits for each, about one look in 6,000 stops a path for nothing.
_SCRAMBLED = _mixed(np.arange(1, 4097, dtype=np.uint64))
_THREE_BITS = np.bitwise_or.reduce([np.uint64(1) << (_SCRAMBLED >> shift & 63) for shift in (0, 6, 12)])
"""Twelve bits of a hash choose one of these, which is quicker than setting each bit."""
_MOST_CELLS = 65535
_LONGEST_PATH = 1024


def make_filters(screens: Sequence[Screen], first_cell: int) -> tuple[Records, Hashes]:
    """Give a filter for each screen, and all their cells, which are to be stored from `first_cell` on."""
    filters = np.zeros(len(screens), FILTER)
    owners = []
    windows = []
    tags = []
    cell_count = 0
    for number, screen in enumerate(screens):
        prefix_initials = 0
        prefix_lengths = 0
        word_lengths = 0
        word_ends = 0
        for prefix in screen.prefixes:
            start = prefix.encode()[:_LONGEST_PREFIX]
            if len(start) > 1:
                prefix_initials |= 1 << (start[1] % 32)
            else:
                prefix_initials |= _ANY_INITIAL
            prefix_lengths |= 1 << (len(start) - 1)
            windows.append(int.from_bytes(start[-_WINDOW:], "little"))
            tags.append(len(start))
        for word in screen.words:
            end = word.encode()[-_WINDOW:]
            word_lengths |= 1 << (len(end) - 1)
            word_ends |= 1 << (end[-1] % 64)
            windows.append(int.from_bytes(end, "little"))
            tags.append(0)
        patterns = len(screen.prefixes) + len(screen.words)
        cells = min(int(patterns / _PATTERNS_PER_CELL) + 1, _MOST_CELLS)
        filters[number] = prefix_initials, prefix_lengths, word_lengths, word_ends, first_cell + cell_count, cells
        owners += [number] * patterns
        cell_count += cells
    places, bits = _bits(filters, np.array(owners, np.int64), np.array(windows, np.uint64), np.array(tags, np.uint64))
    all_cells = np.zeros(cell_count, np.uint64)
    np.bitwise_or.at(all_cells, places - first_cell, bits)
    return filters, all_cells


def are_stopped(paths: pa.Array, filters: Records, cells: Hashes) -> Mask:
    """Test each path against the filter at its position."""
    marked = pc.binary_join_element_wise(paths, "$", "")
    text, bounds = bytes_of(marked)
    # A path may be read eight bytes back from any of its own, so something must come before the first.
    padded = np.concatenate([np.zeros(_WINDOW, np.uint8), text])
    window_before = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    starts = bounds[:-1]
    sizes = np.diff(bounds)
    # Patterns name a literal `*` or `$` by its escape. Such paths are rare, as are very long ones.
    marks = count_in_each((text == ord("*")) | (text == ord("$")), bounds)
    is_stopped = (marks > 1) | (sizes > _LONGEST_PATH)

    def look(numbers: Numbers, ends: Numbers, lengths: Numbers, tags: Numbers | int) -> None:
        """Stop each of these paths if its filter holds the bytes, of that length, that come before that end."""
        windows = window_before[ends] >> (8 * (_WINDOW - lengths)).astype(np.uint64)
        places, bits = _bits(filters, numbers, windows, np.asarray(tags, np.uint64))
        is_stopped[numbers[(cells[places] & bits) == bits]] = True

    initials = text.take(starts + 1, mode="clip") % 32
    candidates = np.flatnonzero((filters["prefix_initials"] >> initials) & 1)
    fitting = (1 << np.minimum(sizes[candidates], _LONGEST_PREFIX)) - 1
    pairs, lengths = _set_bits((filters["prefix_lengths"][candidates] & fitting).astype("<u4"))
    numbers = candidates[pairs]
    look(numbers, starts[numbers] + lengths, np.minimum(lengths, _WINDOW), lengths)

    word_ends = np.where(is_stopped, 0, filters["word_ends"])
    numbers, ends = _possible_word_ends(marked, starts, word_ends)
    pairs, lengths = _set_bits(filters["word_lengths"][numbers])
    look(numbers[pairs], ends[pairs], lengths, 0)
    return is_stopped


def _possible_word_ends(paths: pa.Array, starts: Numbers, word_ends: Hashes) -> tuple[Numbers, Numbers]:
    """Give the path and the end of each byte with which one of that path's words ends."""
    numbers = np.flatnonzero(word_ends)
    text, bounds = bytes_of(paths.take(numbers))
    masks = np.repeat(word_ends[numbers], np.diff(bounds))
    masks >>= text & 63
    offsets = np.flatnonzero((masks.astype(np.uint8) & 1).view(bool))
    owners = np.searchsorted(bounds, offsets, "right") - 1
    return numbers[owners], starts[numbers[owners]] + offsets - bounds[owners] + 1


def _set_bits(masks: Records) -> tuple[Numbers, Numbers]:
    """Give for each set bit the position of its mask, and its own position counted from 1."""
    bits = np.flatnonzero(np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool))
    width = 8 * masks.itemsize
    # This is division and remainder by the width, which is a power of two. Shifting and masking are faster.
    return bits >> (width.bit_length() - 1), (bits & (width - 1)) + 1


def _bits(filters: Records, numbers: Numbers, windows: Hashes, tags: Hashes) -> tuple[Numbers, Hashes]:
    """Give the cell and the bits that stand for each window. A prefix has its length as the tag, and a word 0."""
    hashes = _mixed(windows + tags * np.uint64(0x9E3779B97F4A7C15))
    numbers_in_hash = (hashes >> np.uint64(16)).view(np.int64)
    first_cells = filters["first_cell"].astype(np.int64).take(numbers)
    cell_counts = filters["cells"].astype(np.int64).take(numbers)
    places = first_cells + (((numbers_in_hash >> 24) * cell_counts) >> 24)
    return places, _THREE_BITS.take(numbers_in_hash & 4095) | _THREE_BITS.take((numbers_in_hash >> 12) & 4095)
