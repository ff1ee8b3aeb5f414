# The demo, on generated data. `recsys demo` writes this file and its data, then runs it.
name: demo # the MLflow experiment and the registered model
workspace: workspace # relative paths start at this file's folder
interval: 14d # the step of short-term preferences, validation and backtests
top_n: 10
inputs:
  interactions: # the target domain, whose items are recommended
    path: generated/interactions
    columns: { user: user, item: item, time: time, rating: rating, basket: basket }
  items:
    path: generated/items.parquet
    columns:
      item: item
      title: title
      text: title
      available_from: released
      attributes: { category: category, price: price }
  sources: # what the same people write elsewhere; it serves those with no history
    posts:
      path: generated/posts
      columns: { user: user, time: time, text: text }
lists: # beside the default list, which has nothing that the user has had
  home: { repeats: allow, top_n: 6, rules: { cap: { category: 3 } } }
  again: { repeats: only, top_n: 4 }
  aisles: { per: category, shelves: 2, top_n: 3, rules: { only: { price: { below: 25 } } } }
topics: { count: 12 } # the generator has twelve themes
mlflow: { registry_uri: tracking } # the model stays in the workspace, even under MLFLOW_REGISTRY_URI
