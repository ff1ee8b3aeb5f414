# The Complete Journey: what a household buys at the supermarket in the next two weeks.
# docs/datasets.md describes the files.
name: grocery
workspace: ../work/grocery # relative paths start at this file's folder
inputs:
  interactions:
    path: ../data/grocery/events.parquet
    columns: { user: user, item: item, time: time }
  items:
    path: ../data/grocery/items.parquet
    columns:
      item: item
      title: title
      text: [title, text, category, brand]
      available_from: first_seen
      attributes: { category: category, brand: brand, manufacturer: manufacturer }
feedback: { had: [] } # anything may be bought again
evaluation:
  dates: [2017-10-04, 2017-10-18, 2017-11-01]
  window: 14d
tuning: { trials: 12, windows: 1 }
