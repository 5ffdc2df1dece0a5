"""Small steps on whole columns that neither Arrow nor numpy has ready. Knows nothing else of the package."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Numbers = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]

NO_NUMBERS: Numbers = np.zeros(0, np.int64)
_END = 1 << 30
_SIGN_BIT = np.uint64(1 << 63)


def as_mask(truths: pa.Array) -> Mask:
    """Turn Arrow's truth values into numpy's. A null is false."""
    if truths.null_count:
        truths = truths.fill_null(False)
    return truths.to_numpy(zero_copy_only=False)


def as_numbers(integers: pa.Array) -> Numbers:
    """Turn Arrow's integers or times into numpy's. A null is 0."""
    integers = integers.cast(pa.int64())
    if integers.null_count:
        integers = integers.fill_null(0)
    return integers.to_numpy()


def hashes_of(texts: pa.Array) -> Hashes:
    """Give the XXH3 hash of each text. None may be null."""
    values = texts.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(xxh3_64_intdigest, values), np.uint64, len(values))


def keys_of(texts: pa.Array) -> Numbers:
    """Give those hashes as signed numbers, which Parquet's readers all know."""
    return (hashes_of(texts) ^ _SIGN_BIT).view(np.int64)


def key_of(text: str) -> int:
    """Hash one text, as `keys_of` does."""
    return xxh3_64_intdigest(text.encode(errors="replace")) - (1 << 63)


def without_prefix(texts: pa.Array, prefix: str) -> pa.Array:
    """Take an ASCII prefix off the texts that have it."""
    has_prefix = pc.starts_with(texts, prefix)
    if not has_prefix.true_count:
        return texts
    rests = pc.binary_slice(texts.cast(pa.binary()), len(prefix), _END)
    return pc.if_else(has_prefix, rests.view(pa.string()), texts)


def distinct(codes: Numbers | Hashes) -> tuple[Numbers, Numbers]:
    """Give the position of one example of each distinct code, and for each code, which of those it is."""
    encoded = pa.array(codes).dictionary_encode()
    places = as_numbers(encoded.indices)
    examples = np.empty(len(encoded.dictionary), np.int64)
    examples[places] = np.arange(len(places))
    return examples, places


def kept(values: pa.Array, mask: Mask) -> pa.Array:
    """Give the values under a mask. Arrow would copy them even if that is all of them, as it mostly is."""
    return values if mask.all() else values.filter(mask)


def scattered(values: pa.Array, positions: Numbers, size: int) -> pa.Array:
    """Make a column of this size that has the values at these ascending positions, and nulls elsewhere."""
    if len(positions) == size:
        return values
    sources = np.full(size, -1)
    sources[positions] = np.arange(len(positions))
    return values.take(pa.array(sources, mask=sources < 0))


def starts_of_runs(ascending: Numbers) -> Mask:
    """Tell which numbers differ from the one before them."""
    is_start = np.ones(len(ascending), bool)
    is_start[1:] = ascending[1:] != ascending[:-1]
    return is_start


def bytes_of(texts: pa.Array) -> tuple[NDArray[np.uint8], Numbers]:
    """Give the bytes of all the texts in a row, and the offsets at which each starts and the last one ends."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset).astype(np.int64)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0]


def count_in_each(is_counted: Mask, bounds: Numbers) -> Numbers:
    """Count the marked bytes of each text, given the bounds from `bytes_of`. This is quick if they are rare."""
    return np.diff(np.searchsorted(np.flatnonzero(is_counted), bounds))


def ends_of(texts: pa.Array, length: int) -> pa.Array:
    """Cut each text down to its last characters."""
    if (pc.max(pc.binary_length(texts)).as_py() or 0) <= length:
        return texts
    return pc.utf8_slice_codeunits(texts, -length)
