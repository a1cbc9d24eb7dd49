"""Recognise the quantities of Pint, Astropy and unyt, whose units NumPy would drop."""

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


def unit_of(source: ArrayLike) -> str | None:
    """Return the name of a quantity's unit, or None for plain numbers."""
    for module, kind, attribute in _QUANTITY_TYPES:
        if module in sys.modules:
            # Reading `data` loads a DataArray from its file, as scoring it is about to.
            values = source.data if is_xarray(source) else source
            # A pandas column of Pint's has the unit in its dtype.
            dtype = getattr(values, "dtype", None)
            if type(dtype).__name__ == "PintType":
                values = dtype
            elif not isinstance(values, getattr(sys.modules[module], kind)):
                continue
            return str(getattr(values, attribute))
    return None


def without_unit(source: ArrayLike) -> ArrayLike:
    """Take the numbers out of a Pint quantity, which would warn if NumPy did."""
    if (pint := sys.modules.get("pint")) is None:
        return source
    values = source.data if is_xarray(source) else source
    return values.magnitude if isinstance(values, pint.Quantity) else source
