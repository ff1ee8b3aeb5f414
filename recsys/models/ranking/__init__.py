"""Rankers by name. They are imported on first use, so that a light one does not load torch."""

from pkgutil import resolve_name

from recsys.models.ranking.base import Ranker

NIGHTLY_RANKERS = {
    "unified": "unified.ranker:Unified",
    "unified-paper": "unified_paper:UnifiedPaper",
    "listwise-mf": "listwise_mf.ranker:ListwiseMF",
    "timepop": "popularity:TimePop",
    "pop": "popularity:Pop",
    "trending": "baselines.recency:Trending",
    "buy-again": "baselines.recency:BuyAgain",
    "item-knn": "baselines.item_based:ItemKNN",
    "ease": "baselines.item_based:Ease",
    "trend-cf": "baselines.peers:TrendCF",
    "source-knn": "baselines.peers:SourceKNN",
    "bpr-mf": "baselines.sampled_mf:BprMF",
    "pointwise-mf": "baselines.sampled_mf:PointwiseMF",
}
BASELINE_RANKERS = {
    "tbknn": "baselines.peers:TimeBiasedKNN",
    "time-lstm": "baselines.time_lstm:TimeLSTM",
    "yan-unified": "baselines.cross_domain:YanUnified",
    "tdcn": "baselines.cross_domain:TDCN",
}
RANKERS = NIGHTLY_RANKERS | BASELINE_RANKERS


def ranker_type(name: str) -> type[Ranker]:
    return resolve_name(f"{__name__}.{RANKERS[name]}")
