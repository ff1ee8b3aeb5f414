"""Rankers by name. They are imported on first use, so that a light one does not load torch."""

from pkgutil import resolve_name

from recsys.models.ranking.base import Ranker

NIGHTLY_RANKERS = {
    "unified": "unified.ranker:Unified",
    "unified-paper": "unified_paper:UnifiedPaper",
    "listwise-mf": "listwise_mf.ranker:ListwiseMF",
    "timepop": "popularity:TimePop",
    "pop": "popularity:Pop",
}
BASELINE_RANKERS = {
    "bpr-mf": "baselines.sampled_mf:BprMF",
    "pointwise-mf": "baselines.sampled_mf:PointwiseMF",
    "tbknn": "baselines.peers:TimeBiasedKNN",
    "time-lstm": "baselines.time_lstm:TimeLSTM",
    "yan-unified": "baselines.cross_domain:YanUnified",
    "tdcn": "baselines.cross_domain:TDCN",
    "trend-cf": "baselines.peers:TrendCF",
    "source-knn": "baselines.peers:SourceKNN",
}
RANKERS = NIGHTLY_RANKERS | BASELINE_RANKERS


def ranker_type(name: str) -> type[Ranker]:
    return resolve_name(f"{__name__}.{RANKERS[name]}")
