# The table of Li, Pan, Chen and Ming: recsys evaluate conf/papers/rlt-ml-100k.yaml
name: rlt-ml-100k
workspace: ../../work/rlt-ml-100k
inputs:
  interactions:
    path: ../../data/ml-100k/u.data
    separator: tab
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
    pmf: { settings: { regularization: 0.01 } } # the paper's choice on this data set
    hcf: { settings: { regularization: 0.01 } }
