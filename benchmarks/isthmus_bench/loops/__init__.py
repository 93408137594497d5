"""A user's own loops in each framework. The baselines and the native modules share them."""
