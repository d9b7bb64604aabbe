"""Comfort care and limits on treatment. They restate the outcome and would feed back into care, so are never inputs."""

import polars as pl

REASON = "comfort care or a limit on treatment"
_WORDING = (
    r"(?i)comfort[\s_-]+(care|measure|focused|only|oriented)|palliati|hospice|end[\s_-]+of[\s_-]+life"
    r"|(^|[^a-z])(dnr|dni|dnar|dnacpr|dnrcc|cmo|polst|molst)([^a-z]|$)|do[\s_-]+not[\s_-]+(attempt|resuscitate|intubate)"
    r"|code[\s_-]+status|allow natural death|not for (cpr|resuscitation)|goals[\s_-]+of[\s_-]+care"
    r"|withdr[ae]w\w*[\s_-]+(of[\s_-]+)?(care|support|life|treatment)|terminal(ly)?[\s_-]+(extubat|wean)"
    r"|(treatment|care)[\s_-]+limitation"
)
# Notes state this as a matter of routine. Kept, its absence would tell the same story as the order.
_FULL_CODE = r"(?i)(code\s+status\W{0,5})?full\s+code|code\s+status\W{0,5}full"


def without_full_code(text: pl.Expr) -> pl.Expr:
    return text.str.replace_all(_FULL_CODE, "")


def limits_treatment(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_WORDING).fill_null(False)
