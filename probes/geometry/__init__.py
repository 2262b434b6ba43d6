"""The shape of an update, in the weights and in the states, and its path through training."""
