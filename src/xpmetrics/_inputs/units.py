"""Find the unit of a quantity or of a variable from a file, which NumPy would drop."""

import sys

from xpmetrics._typing import ArrayLike

_QUANTITY_TYPES = (
    ("pint", "Quantity", "units"),
    ("astropy.units", "Quantity", "unit"),
    ("unyt", "unyt_array", "units"),
)


def is_xarray(source: ArrayLike) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.DataArray | xarray.Variable)


def is_dataset(source: ArrayLike) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.Dataset)


def unit_of(source: ArrayLike) -> str | None:
    """Return the name of a quantity's unit or the `units` attribute, or None for plain numbers."""
    if _is_pint_column(source):
        return str(source.dtype.units)
    for module, kind, attribute in _QUANTITY_TYPES:
        if module in sys.modules:
            # Reading `data` loads a DataArray from its file, which scoring it would do anyway.
            values = source.data if is_xarray(source) else source
            if isinstance(values, getattr(sys.modules[module], kind)):
                return str(getattr(values, attribute))
    if is_xarray(source):
        text = source.attrs.get("units")
    elif (netcdf := sys.modules.get("netCDF4")) and isinstance(source, netcdf.Variable):
        text = getattr(source, "units", None)
    else:
        return None
    # Files write one unit as "m s-1", "m s**-1" or "m s^-1".
    return " ".join(str(text or "").replace("**", "").replace("^", "").split()) or None


def without_unit(source: ArrayLike) -> ArrayLike:
    """Return the plain numbers of a Pint quantity. Pint would warn if NumPy stripped the unit."""
    if (pint := sys.modules.get("pint")) is None:
        return source
    if _is_pint_column(source):
        return source.pint.magnitude
    values = source.data if is_xarray(source) else source
    return values.magnitude if isinstance(values, pint.Quantity) else source


def _is_pint_column(source: ArrayLike) -> bool:
    extension = sys.modules.get("pint_pandas")
    return extension is not None and isinstance(getattr(source, "dtype", None), extension.PintType)
