"""Split text of any script into terms, and count them against a vocabulary."""

import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import chain

import numpy as np
import regex
from scipy import sparse

MAX_WORD_LENGTH = 40
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_ADDRESS = regex.compile(r"https?://\S+|\bwww\.\S+|\b[\w.+-]{1,64}@[\w-]+\.[\w.-]+|&\w{2,6};")
_WORD = regex.compile(rf"@?[\w--[{_UNSPACED}]]{{2,}}", regex.V1)
_UNSPACED_RUN = regex.compile(f"[{_UNSPACED}]+")


def words(text: str | None) -> list[str]:
    """Lower-case words without links and e-mail addresses. A mention keeps its @.

    Scripts written without spaces give overlapping pairs of characters.
    """
    return list(chain.from_iterable(map(_words_between_spaces, (text or "").split())))


@lru_cache(1 << 17)  # most pieces of text repeat, and the patterns are slow
def _words_between_spaces(piece: str) -> tuple[str, ...]:
    plain = _ADDRESS.sub(" ", unicodedata.normalize("NFKC", piece).casefold())
    found = [w for w in _WORD.findall(plain) if len(w) <= MAX_WORD_LENGTH and not w.isdigit()]
    if not plain.isascii():
        for run in _UNSPACED_RUN.findall(plain):
            found += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
    return tuple(found)


def may_be_shown(word: str) -> bool:
    """A mention names a person, so it can score an item but never explain one."""
    return not word.startswith("@")


def term_counts(documents: Iterable[list[str]], vocabulary: Mapping[str, int]) -> sparse.csr_array:
    """(documents, terms) int32. Terms outside the vocabulary are left out."""
    terms: list[int] = []
    starts = [0]
    for document in documents:
        terms += [vocabulary[term] for term in document if term in vocabulary]
        starts.append(len(terms))
    counts = sparse.csr_array(
        (np.ones(len(terms), np.int32), np.array(terms, np.int32), np.array(starts, np.int32)),
        shape=(len(starts) - 1, len(vocabulary)),
    )
    counts.sum_duplicates()
    return counts
