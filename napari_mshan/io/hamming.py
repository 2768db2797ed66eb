"""Finding binary codes that lie within a Hamming distance, by multi-index hashing."""

import numpy as np

QUERIES_AT_ONCE, MOST_ALIKE = 50_000, 200


def near_pairs(queries: np.ndarray, known: np.ndarray, bits: int, word: type) -> np.ndarray:
    """(pair, 2): indices of `queries`, (code, byte), and of the `known` codes within `bits`.

    Only codes that agree in a whole `word` are compared, and each with at most `MOST_ALIKE` for
    each word, so the time is nearly linear.
    """
    asked: np.ndarray = np.ascontiguousarray(queries).view(word)
    stored: np.ndarray = np.ascontiguousarray(known).view(word)
    pairs = [np.empty((0, 2), int)]
    for column in range(stored.shape[1]):
        order = np.argsort(stored[:, column], kind="stable")
        keys = stored[order, column]
        for start in range(0, len(asked), QUERIES_AT_ONCE):
            wanted = asked[start : start + QUERIES_AT_ONCE, column]
            first = np.searchsorted(keys, wanted, "left")
            counts = np.minimum(np.searchsorted(keys, wanted, "right") - first, MOST_ALIKE)
            query = start + np.repeat(np.arange(len(wanted)), counts)
            match = order[
                np.arange(len(query)) + np.repeat(first - counts.cumsum() + counts, counts)
            ]
            near = np.bitwise_count(asked[query] ^ stored[match]).sum(axis=1) <= bits
            pairs.append(np.c_[query[near], match[near]])
    return np.unique(np.concatenate(pairs), axis=0)
