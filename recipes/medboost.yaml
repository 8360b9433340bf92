# MedBoost: the weighted median of stumps that try to stay within epsilon of the target.
data: builtin:diabetes
target: [progression]
kind: vectors
out: runs/medboost

learner: stump
geometry: l1
alpha: 0.5
standardize: false # So epsilon and the scores are in the target's own units.
epsilon: 80.0
n_rounds: 50
monitor: null
