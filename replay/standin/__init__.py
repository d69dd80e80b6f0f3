"""A simulated model, for the turns after a fault that have no recording."""

from replay.standin.reactions import REACTIONS, check_reaction, reply, swept_reactions
from replay.standin.situation import Answer, Situation

__all__ = ["REACTIONS", "Answer", "Situation", "check_reaction", "reply", "swept_reactions"]
