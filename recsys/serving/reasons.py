"""Put a ranker's reasons into words, and into a code and items for a site to word itself."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import ITEM, REASON, REASON_CODE, REASON_ITEMS, TITLE
from recsys.models.ranking.base import (
    LIKE_YOU,
    Basis,
    NearItems,
    Phrase,
    Popular,
    Reason,
    Repeat,
    Rising,
    SourceActivity,
)
from recsys.serving.artifact import Artifact

MAX_TITLE_LENGTH = 80
NAMED_ITEMS = 2
TOPIC_WORDS = 4
POPULAR, PINNED = Phrase("Popular", "popular"), Phrase("Featured", "pinned")
FITS_HISTORY, ELSEWHERE = Phrase("Fits your history", "history"), "source_activity"
BY_BASIS: dict[int, Phrase] = {
    Basis.POPULAR: POPULAR,
    Basis.SOURCE: Phrase("Fits your activity elsewhere", ELSEWHERE),
    Basis.HISTORY: FITS_HISTORY,
    Basis.ATTRIBUTES: LIKE_YOU,
}
_FIXED: dict[type, Phrase] = {
    Rising: Phrase("Rising now", "rising"),
    Popular: POPULAR,
}


class Together(NamedTuple):
    """The item is often bought with these items of a basket, most often with the first."""

    items: tuple[int, ...]


class Wording:
    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact

    def __call__(
        self, reasons: Sequence[Reason | Together], items: np.ndarray, is_repeat: np.ndarray
    ) -> dict[str, pa.Array]:
        """The columns reason, reason_code and reason_items, for the listed `items` (reasons,).

        Pass a whole block's, so that each title is read once.
        """
        mentions = [each.items for each in reasons if isinstance(each, NearItems | Together)]
        names, keys = self._names(set(items.tolist()).union(*mentions) if mentions else set())
        texts, codes, starts, mentioned = [], [], [0], list[int]()
        for reason, item, again in zip(reasons, items.tolist(), is_repeat.tolist(), strict=True):
            if isinstance(reason, NearItems | Together):
                text, code, named = _naming(reason, item, names, keys)
                mentioned += named
            elif isinstance(reason, SourceActivity):
                text, code = self._source(reason), ELSEWHERE
            elif isinstance(reason, Repeat):
                text, code = "You showed interest in this before", "repeat" if again else "seen"
                mentioned.append(item)
            else:
                phrase = reason if isinstance(reason, Phrase) else _FIXED[type(reason)]
                text, code = phrase.text, phrase.code
            texts.append(text)
            codes.append(code)
            starts.append(len(mentioned))
        ids = self._artifact.index.items[ITEM].take(pa.array(mentioned, pa.int32()))
        return {
            REASON: pa.array(texts, pa.string()),
            REASON_CODE: pa.array(codes, pa.string()),
            REASON_ITEMS: pa.ListArray.from_arrays(
                pa.array(starts, pa.int32()), ids.combine_chunks()
            ),
        }

    def _names(self, items: set[int]) -> tuple[dict[int, str], dict[int, str]]:
        """For each of them, the name to show, and that name as it is read."""
        numbers = list(items)
        rows = self._artifact.index.items.select([TITLE, ITEM]).take(pa.array(numbers, pa.int64()))
        names = [
            name if len(name) <= MAX_TITLE_LENGTH else name[: MAX_TITLE_LENGTH - 1] + "…"
            for name in pc.coalesce(rows[TITLE], rows[ITEM]).to_numpy()
        ]
        keys = map(_as_read, names)
        return dict(zip(numbers, names, strict=True)), dict(zip(numbers, keys, strict=True))

    def _source(self, reason: SourceActivity) -> str:
        """A topic can mix two subjects, so its label must have a word of the item's own."""
        text = f"Fits your activity on {self._artifact.index.sources[reason.domain - 1]}"
        if reason.topic is None:
            return text
        words, label = self._labels[reason.topic]
        fits = not words.isdisjoint(np.asarray(reason.item_terms).tolist())
        return f"{text}, on the topic: {label}" if fits else text

    @cached_property
    def _labels(self) -> list[tuple[set[int], str]]:
        """Per topic, the numbers of its first words, and those words."""
        model = self._artifact.text_model
        labels = [label[:TOPIC_WORDS] for label in model.labels]
        return [(set(label), ", ".join(model.terms[word] for word in label)) for label in labels]


def _naming(
    reason: NearItems | Together, listed: int, names: dict[int, str], keys: dict[int, str]
) -> tuple[str, str, list[int]]:
    """Sizes and editions share a title, which is named once and never as its own near item."""
    is_near = isinstance(reason, NearItems)
    seen, named = [keys[listed]] * is_near, []
    for item in reason.items:
        if (key := keys[item]) not in seen:
            named.append(item)
            if len(named) == NAMED_ITEMS:
                break
            seen.append(key)
    if not named:
        return FITS_HISTORY.text, FITS_HISTORY.code, named
    titles = "” and “".join([names[item] for item in named])
    if is_near:
        return f"Near your “{titles}”", "near_items", named
    return f"Often bought with “{titles}”", "bought_together", named


def _as_read(name: str) -> str:
    return "".join(name.casefold().split())
