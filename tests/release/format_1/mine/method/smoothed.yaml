_target_: smoothed.Smoothed
name: smoothed
ood_score: distance
smoothing: 0.1
