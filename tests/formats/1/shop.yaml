inputs:
  interactions:
    columns:
      item: item
      rating: rating
      time: time
      user: user
    path: interactions.csv
  items:
    columns:
      available_from: released
      available_until: until
      item: item
      text: title
      title: title
    path: items.csv
  sources:
    forum:
      columns:
        text: text
        time: time
        user: user
      path: posts.csv
  users:
    columns:
      user: user
    path: users.csv
interval: 14d
name: shop
ranking:
  settings:
    cutoffs: 3
    dimensions: 4
    epochs: 2
    hidden: 8
    profile_size: 4
    source_size: 4
rating:
  settings:
    burn_in: 8
    rank: 4
    sweeps: 8
topics:
  count: 4
  sweeps: 20
workspace: workspace
