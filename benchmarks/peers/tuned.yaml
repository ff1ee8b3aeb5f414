retail-new:
  item-knn: {neighbours: 50, shrinkage: 242.0, popularity_discount: 0.3, half_life_days: 4.5}
  ease: {regularization: 643.0, half_life_days: 30.6}
  listwise-mf: {dimensions: 128, regularization: 0.687, negative_weight: 8.15, user_balance: 0.0,
    class_balance: 0.5}
