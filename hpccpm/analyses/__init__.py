"""The public analyses: xarray in, xarray out."""
