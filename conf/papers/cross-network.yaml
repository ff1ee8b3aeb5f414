# The cross-network experiments of Perera and Zimmermann, on the Congress data.
# As it stands this is their first setting; docs/papers.md has the commands for all four.
name: cross-network
workspace: ../../work/cross-network
interval: 14d
inputs:
  interactions:
    path: ../../data/congress/sponsorships.csv.gz
    columns: { user: member_id, item: bill_id, time: date }
  items:
    path: ../../data/congress/bills.csv.gz
    columns: { item: bill_id, title: title, text: title, available_from: introduced }
  sources:
    twitter:
      path: ../../data/congress/tweets.csv.gz
      columns: { user: member_id, time: timestamp, text: text }
# Every model's settings are those that `recsys tune --models ...` printed for this file.
tuning: { trials: 6, windows: 1 }
ranking:
  model: unified-paper
  settings: { dimensions: 16, epochs: 50, learning_rate: 0.000385 }
evaluation:
  windows: 4
  min_interactions: 10
  new_users: { less_active_half: true }
  cohorts_at: 2021-11-05
  models: [timepop, tbknn, time-lstm, yan-unified, tdcn, unified-paper]
  variants:
    timepop:
      settings: { intervals: 2, count_launch_day: false }
    tbknn:
      settings: { max_neighbours: 15, intervals: 4 }
    time-lstm:
      settings: { dimensions: 16, max_steps: 938, learning_rate: 0.0438, half_life_days: 769 }
    yan-unified:
      settings:
        dimensions: 128
        regularization: 0.231
        negative_weight: 1.34
        topic_regularization: 0.0353
        prior_weight: 13.9
    tdcn:
      settings: { dimensions: 25, regularization: 9.92, topic_half_life_days: 139, half_life_days: 71.1 }
    NoS: { model: unified-paper, settings: { short_term: false } }
    NoL: { model: unified-paper, settings: { long_term: false } }
    NoLS: { model: unified-paper, settings: { long_short_term: false } }
    NoT:
      model: unified-paper
      settings: { short_term: false, long_term: false, long_short_term: false }
