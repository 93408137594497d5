"""An example plugin for Isthmus: a SciPy backend and the PNA model."""
