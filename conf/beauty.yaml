# Amazon's Beauty reviews: a sparse log, helped by the same people's reviews of sports goods.
# docs/datasets.md describes the files.
name: beauty
workspace: ../work/beauty # relative paths start at this file's folder
inputs:
  interactions:
    path: ../data/beauty/events.parquet
    columns: { user: user, item: item, time: time }
  items:
    path: ../data/beauty/items.parquet
    columns: { item: item, title: title, text: title, available_from: first_seen }
  sources:
    sports:
      path: ../data/beauty/sports.parquet
      columns: { user: user, item: item, time: time }
evaluation:
  dates: [2013-12-02, 2014-01-31, 2014-04-01]
  window: 60d
  new_users: { share: 0 }
  max_users: 5000
tuning: { trials: 12, windows: 1 }
