# SAMME: AdaBoost with alpha = 1 / classes. Beyond two classes it has no certificate.
data: builtin:wine
target: [target]
kind: labels
out: runs/samme

learner: stump
geometry: vote
alpha: 0.3333333333333333
n_rounds: 50
monitor: null
