retail-new:
  item-knn: {neighbours: 50, shrinkage: 242.0, popularity_discount: 0.3, half_life_days: 4.5}
  ease: {regularization: 643.0, half_life_days: 30.6}
  listwise-mf: {dimensions: 128, regularization: 0.687, negative_weight: 8.15, user_balance: 0.0,
    class_balance: 0.5}
retail:
  item-knn: {neighbours: 200, shrinkage: 22.4, popularity_discount: 0.5, half_life_days: 2490.0}
  ease: {regularization: 12.1, half_life_days: 3000.0}
  listwise-mf: {dimensions: 128, regularization: 0.929, negative_weight: 28.1, user_balance: 0.75,
    class_balance: 0.75}
news:
  item-knn: {neighbours: 50, shrinkage: 9.96, popularity_discount: 0.15, half_life_days: 0.0102}
  ease: {regularization: 7220.0, half_life_days: 0.0129}
  listwise-mf: {dimensions: 128, regularization: 0.223, negative_weight: 2.75, user_balance: 0.0,
    class_balance: 0.5}
beauty:
  item-knn: {neighbours: 50, shrinkage: 17.5, popularity_discount: 0.0, half_life_days: 2930.0}
  ease: {regularization: 205.0, half_life_days: 1170.0}
  listwise-mf: {dimensions: 128, regularization: 0.687, negative_weight: 8.15, user_balance: 0.0,
    class_balance: 0.5}
ml-1m:
  item-knn: {}
  ease: {regularization: 443.0, half_life_days: 183.0}
  listwise-mf: {dimensions: 128, regularization: 0.687, negative_weight: 8.15, user_balance: 0.0,
    class_balance: 0.5}
congress:
  item-knn: {neighbours: 50, shrinkage: 4.52, popularity_discount: 0.0, half_life_days: 65.7}
  ease: {}
  listwise-mf: {dimensions: 32, regularization: 0.384, negative_weight: 3.24, user_balance: 0.75,
    class_balance: 1.0}
grocery:
  item-knn: {neighbours: 200, shrinkage: 3.95, popularity_discount: 0.15, half_life_days: 123.0}
  ease: {regularization: 75.2, half_life_days: 3420.0}
  listwise-mf: {dimensions: 64, regularization: 1.47, negative_weight: 1.41, user_balance: 0.5,
    class_balance: 0.75}
