# Forecast a day of an electricity transformer's oil temperature, hour by hour, from its loads.
# Needs ETTh1.csv (Zhou and others, 2021), from github.com/zhouhaoyi/ETDataset.
data: ETTh1.csv
horizon: 24
time_column: date
target: [OT]
past_covariates: ["*UFL", "*ULL"]
n_windows: 14
out: runs/transformer
