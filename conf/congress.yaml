# Members of the US Congress in 2021: recommend bills to sign, helped by what they tweet.
# docs/datasets.md describes the files.
name: congress # the MLflow experiment and the registered model
workspace: ../work/congress # relative paths start at this file's folder
interval: 14d
top_n: 10
inputs:
  interactions: # the target network
    path: ../data/congress/sponsorships.csv.gz
    columns: { user: member_id, item: bill_id, time: date }
  items: # a bill's title gives it topics, and its date keeps it out of earlier lists
    path: ../data/congress/bills.csv.gz
    columns: { item: bill_id, title: title, text: title, available_from: introduced }
  users: # everyone here gets a list, even with no signature and no tweet
    path: ../data/congress/members.csv
    columns: { user: member_id }
  sources:
    twitter:
      path: ../data/congress/tweets.csv.gz
      columns: { user: member_id, time: timestamp, text: text }
topics: { count: 64 }
tuning: { trials: 12, windows: 2 }
evaluation: # used by `recsys evaluate` and `recsys tune` only
  dates: [2021-11-07, 2021-11-21, 2021-12-05, 2021-12-19]
  new_users: # these members' signatures are hidden from every model
    path: ../data/congress/members.csv
    column: member_id
    where: cohort = 'new'
  models: [unified, trend-cf, tbknn, source-knn, tdcn, timepop]
  variants: # as `recsys tune` printed them; it left tdcn at its defaults
    trend-cf: { settings: { regularization: 3630, half_life_days: 20.9 } }
    tbknn: { settings: { max_neighbours: 231, intervals: 2 } }
    source-knn: { settings: { neighbours: 342, half_life_days: 21.2 } }
    timepop: { settings: { intervals: 4, count_launch_day: false } }
