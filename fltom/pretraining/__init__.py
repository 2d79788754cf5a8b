"""How a reasoner is made: a prior over federations, a corpus that is drawn from it, and the loop of passes."""
