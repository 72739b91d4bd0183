"""Numerical code on plain arrays: NumPy and Numba, with no xarray, Dask or files."""
