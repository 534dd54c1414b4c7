"""The life of one call to a provider, the same for every way in. Nothing here sends anything."""

from .call import Call, Gate, end_all
from .life import life
from .steps import Answer, Blocking, Give, Hear, Steps

__all__ = ["Answer", "Blocking", "Call", "Gate", "Give", "Hear", "Steps", "end_all", "life"]
