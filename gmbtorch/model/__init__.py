"""A trained model: the ensemble, its calibration, the predictor and the model file."""
