defaults:
  - /method/sklearn@_here_
  - _self_

_target_: uqbench.methods.regression.Sklearn
ood_score: spread
estimator: sklearn.ensemble.RandomForestRegressor
