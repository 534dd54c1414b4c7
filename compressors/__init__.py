"""Text in, less text out. Nothing here knows of requests, and nothing here is public."""
