# Clicks on Globo.com, where an article lives for hours: what a reader opens in the next day.
# docs/datasets.md describes the file.
name: news
workspace: ../work/news # relative paths start at this file's folder
inputs:
  interactions:
    path: ../data/news/events.parquet
    columns: { user: user, item: item, time: time }
evaluation:
  dates: [2017-10-09, 2017-10-10, 2017-10-11]
  window: 1d
  max_users: 5000
tuning: { trials: 12, windows: 2 }
