# Forecast the progression of diabetes a year ahead, from ten measurements of 442 patients.
# Data: Efron, Hastie, Johnstone and Tibshirani (2004), as bundled with scikit-learn.
data: builtin:diabetes
target: [progression]
categorical: [sex]
out: runs/quickstart
