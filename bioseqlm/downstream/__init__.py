"""Property predictors: labelled tables in; a predictor and its scores beside baselines out."""
