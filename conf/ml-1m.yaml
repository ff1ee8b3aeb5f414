# MovieLens 1M, from GroupLens's own files: lists, similar items and predicted ratings.
name: ml-1m # the MLflow experiment and the registered model
workspace: ../work/ml-1m # relative paths start at this file's folder
interval: 1mo
top_n: 10
inputs:
  interactions: # no header, so columns go by position from 0
    path: ../data/ml-1m/ratings.dat
    separator: "::"
    columns: { user: 0, item: 1, rating: 2, time: 3 }
  items: # the title and the genres are a film's text
    path: ../data/ml-1m/movies.dat
    separator: "::"
    encoding: latin-1
    columns: { item: 0, title: 1, text: [1, 2] }
topics: { count: 20 }
evaluation: # few users return late in this data, so the windows are long
  dates: [2002-06-01, 2002-10-01]
  window: 4mo
tuning: { trials: 6, windows: 1 }
