"""Measure ctxbudget itself, on labelled cases and beside other methods."""
