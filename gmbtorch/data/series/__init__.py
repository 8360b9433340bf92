"""From a long frame of time series to a learner's windows, and from its points to forecasts."""
