"""The cohort: its schema, how one is made or simulated, and its Zarr store."""
