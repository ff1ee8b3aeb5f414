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
ranking: { model: unified-paper }
tuning: { trials: 6, windows: 1 }
evaluation:
  windows: 4
  min_interactions: 10
  new_users: { less_active_half: true }
  models: [timepop, tbknn, time-lstm, yan-unified, tdcn, unified-paper]
  variants:
    NoS: { model: unified-paper, settings: { short_term: false } }
    NoL: { model: unified-paper, settings: { long_term: false } }
    NoLS: { model: unified-paper, settings: { long_short_term: false } }
    NoT:
      model: unified-paper
      settings: { short_term: false, long_term: false, long_short_term: false }
