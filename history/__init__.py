"""Earlier turns: which stay, which are summarised, and what comes back. Nothing here is public."""
