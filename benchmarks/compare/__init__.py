"""Ask a user's own model again, cut and uncut, and have the answers judged blind."""
