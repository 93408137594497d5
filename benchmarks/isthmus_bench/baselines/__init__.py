"""The same work in other libraries, as an expert in each would write it."""
