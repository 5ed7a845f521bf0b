"""The fitting and prediction pipeline that all algorithms share."""
