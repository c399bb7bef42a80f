_target_: uqbench.methods.Sklearn
name: sklearn
ood_score: entropy
estimator: sklearn.ensemble.RandomForestClassifier  # any class with fit and predict_proba
params: {}  # its arguments, as in +method.params.max_depth=8
