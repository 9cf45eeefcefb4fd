"""The fields of a request that say how the cells of a table are written."""

from factorize.questions import fields


class WithCellFormat(fields.Request):
    """The base of such requests."""

    missing: list[str] | None = fields.names(
        "A value that marks a gap in a column, such as -999.", "VALUE", "--missing"
    )
    decimal: str | None = fields.choice(
        None, ("point", "comma"), "The mark before decimals, if the cells do not show it."
    )
    date_order: str | None = fields.choice(
        None, ("dmy", "mdy"), "Whether dates start with the day or the month, if the cells do not show it."
    )
