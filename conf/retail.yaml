# Online Retail, a gift wholesaler: what a customer buys next, again or for the first time.
# docs/datasets.md describes the files.
name: retail
workspace: ../work/retail # relative paths start at this file's folder
inputs:
  interactions:
    path: ../data/retail/events.parquet
    columns: { user: user, item: item, time: time }
  items:
    path: ../data/retail/items.parquet
    columns: { item: item, title: title, text: title, available_from: first_seen }
feedback: { had: [] } # anything may be bought again
evaluation:
  dates: [2011-08-20, 2011-09-17, 2011-10-15]
  window: 28d
tuning: { trials: 12, windows: 1 }
