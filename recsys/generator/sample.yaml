# One list from generated data of any size, for benchmarks.
name: demo # the MLflow experiment and the registered model
workspace: workspace # relative paths start at this file's folder
interval: 14d # the step of short-term preferences, validation and backtests
top_n: 10
inputs:
  interactions: # the target domain, whose items are recommended
    path: generated/interactions
    columns: { user: user, item: item, time: time, rating: rating }
  items:
    path: generated/items.parquet
    columns: { item: item, title: title, text: title, available_from: released }
  sources: # what the same people write elsewhere; it serves those with no history
    posts:
      path: generated/posts
      columns: { user: user, time: time, text: text }
topics: { count: 12 } # the generator has twelve themes
mlflow: { registry_uri: tracking } # the model stays in the workspace, even under MLFLOW_REGISTRY_URI
