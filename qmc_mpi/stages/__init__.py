"""The loops that take, pace and save a stage's steps."""
