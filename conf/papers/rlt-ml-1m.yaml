# The table of Li, Pan, Chen and Ming: recsys evaluate conf/papers/rlt-ml-1m.yaml
name: rlt-ml-1m
workspace: ../../work/rlt-ml-1m
inputs:
  interactions:
    path: ../../data/ml-1m/ratings.dat
    separator: "::"
    columns: { user: 0, item: 1, rating: 2 }
ranking: { model: none }
rating: { model: rlt-paper }
evaluation:
  split: kfold
  folds: 5
  models: [icf, pmf, hcf, svdpp, rt, stage-1, stage-2, rlt-paper]
  variants:
    stage-1: { model: rlt-paper, settings: { stages: 1 } }
    stage-2: { model: rlt-paper, settings: { stages: 2 } }
