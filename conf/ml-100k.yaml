# MovieLens 100K: predicted ratings only, with Residual-Loop Training as published.
name: ml-100k
workspace: ../work/ml-100k # relative paths start at this file's folder
inputs:
  interactions: # no header, so columns go by position from 0
    path: ../data/ml-100k/u.data
    columns: { user: 0, item: 1, rating: 2 }
ranking: { model: none }
rating: { model: rlt-paper }
