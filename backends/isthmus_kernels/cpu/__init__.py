"""The CPU kernels, in Numba. Each is a serial function over a tile of rows; `runner` does the threading."""
