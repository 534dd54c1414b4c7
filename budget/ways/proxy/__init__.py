"""`ctxbudget serve`: the same fitting and limits for agents in any language. Nothing here is public."""
