"""`isthmus bench`: the same work on each backend and on other libraries, timed side by side.

The worker, `loops` and `baselines` import nothing from Isthmus and run on NumPy 1, so that an
interpreter that has only DGL can run them.
"""
