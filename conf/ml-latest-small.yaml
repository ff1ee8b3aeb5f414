# MovieLens latest-small: 610 users over 22 years, with ratings in half stars.
name: ml-latest-small
workspace: ../work/ml-latest-small # relative paths start at this file's folder
interval: 1mo
inputs:
  interactions:
    path: ../data/ml-latest-small/ratings.csv
    columns: { user: userId, item: movieId, rating: rating, time: timestamp }
  items: # the title and the genres are a film's text
    path: ../data/ml-latest-small/movies.csv
    columns: { item: movieId, title: title, text: [title, genres] }
topics: { count: 20 }
evaluation: # about 20 users return in a year
  dates: [2015-01-01, 2016-01-01, 2017-01-01, 2018-01-01]
  window: 1y
tuning: { trials: 6, windows: 2 }
