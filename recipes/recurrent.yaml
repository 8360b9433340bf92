# The demand recipe, with a recurrent learner that is named by its class path.
# To predict, name it again: --learner gmbtorch.recipes.recurrent.Recurrent
data: builtin:shops
horizon: 14
context: 28
id_column: shop
time_column: day
target: [sales]
future_covariates: [promotion]
learner: gmbtorch.recipes.recurrent.Recurrent
learner_args: {horizon: 14}
preset: fast
out: runs/recurrent
