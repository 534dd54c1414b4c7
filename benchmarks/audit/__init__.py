"""Measure users' own traffic: what a budget would save, and what their answers would lose."""
