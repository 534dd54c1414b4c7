"""The log of calls, and the off switch. Both live in the spend store, so that every process and replica shares them."""

from .entry import Entry, new_id
from .switch import as_switched, is_off, switch
from .writer import add, add_spend, flush, note_cut

__all__ = ["Entry", "add", "add_spend", "as_switched", "flush", "is_off", "new_id", "note_cut", "switch"]
