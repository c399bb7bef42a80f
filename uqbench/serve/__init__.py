"""A fitted `Model` in use: loading it, predicting, testing for drift, calibrating and shipping."""
