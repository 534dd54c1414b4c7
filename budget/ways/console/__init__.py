"""The console: what was spent and saved, what the model saw, what another budget would do, and the off switch."""
