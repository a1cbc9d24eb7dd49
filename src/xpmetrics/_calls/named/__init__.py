"""Turn xarray's names into positions, and label the results. Importing this loads xarray."""
