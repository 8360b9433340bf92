# Predict three related measurements of a wine at once, joined by the Euclidean median.
data: builtin:wine
target: [total_phenols, flavanoids, proanthocyanins]
kind: vectors
categorical: [target]
out: runs/vectors
