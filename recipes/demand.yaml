# Forecast two weeks of daily sales for 30 simulated shops, given their planned promotions.
data: builtin:shops
horizon: 14
id_column: shop
time_column: day
target: [sales]
static_covariates: [format]
future_covariates: [promotion]
by: [format]
out: runs/demand
