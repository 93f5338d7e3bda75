"""Whether a column of per-case numbers is better when higher, as far as its name tells."""

import re

_WORD = r"(?<![a-z])({})(?![a-z])".format
# Headers are lower-cased, so `valLoss` arrives as `valloss`: long stems count inside a word too.
_LOWER = re.compile(
    r"(?<![gf])loss(?!less|y)|(?<!t)error|distance|hausdorff|brier|entropy|perplexity|latency|duration|runtime|regret"
    r"|misclass|mistake|mismatch|incorrect|inaccura|failure|deviation|divergence|discrepan|penalty|disagree|uncertain"
    r"|false[ _-]?(pos|neg|alarm|discover|omission)|residual|" + _WORD("errs?")
)
# Beside a word for a good score, one of these may stand for something else.
_LIKELY_LOWER = re.compile(
    _WORD(
        r"ma[ed]|s?mape|n?r?ms[el]e?|a?hd|as?sd|ms?sd|masd|dist|time|secs?|seconds|minutes|ms$|cost|nll|b?ce|ece|mce"
        r"|kld?|[wce]er|f[pn]r?|fdr|miss(es|ed)?|wrong|fail(s|ed)?|lpips|fid|r?a?vd|a?r?ve|voe|tre"
    )
)
_HIGHER = re.compile(
    r"dice|jaccard|accura|precision|recall|sensitiv|specific|quality|overlap|similar|(?<!dis)agreement|(?<!in)correct|"
    + _WORD(r"dsc|m?iou|nsd|auc|auroc|acc|f1|tpr|tnr|ppv|npv|m?ap|psnr|ssim|kappa|mcc|^(is_)?right$|r2")
)
_REVERSED = re.compile(
    r"reduc|improv|saved|saving|surviv|decreas|minus|invers|\b1 ?- ?[a-z]|"
    + _WORD(r"gain|drop|free|neg|inv|no|not|without")
)


def direction_of(name: str) -> str | None:
    """`higher` or `lower`; `unclear` for a name such as `error_reduction`; None if it gives no hint."""
    rest, lower = _LOWER.subn(" ", name)
    likely, higher = _LIKELY_LOWER.search(name), _HIGHER.search(name)
    if not (lower or likely or higher):
        return None
    if _REVERSED.search(rest) or (likely and higher and not lower):
        return "unclear"
    return "lower" if lower or likely else "higher"
