"""What a request will be billed, and how much a model takes."""
