# AdaBoost: stumps, a plurality vote and alpha = 1/2. The product bound is the classical one.
data: builtin:cancer
target: [target]
kind: labels
out: runs/adaboost

learner: stump
geometry: vote
alpha: 0.5
n_rounds: 50
monitor: null
