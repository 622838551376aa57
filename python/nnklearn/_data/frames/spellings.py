"""Which spellings in a column of text stand for the same value.

Padding, the width of a letter and the encoding of an accent never tell two values apart. Letter
case may, as in the genotypes AA, Aa and aa. So a spelling joins another only where the column shows
it to be a *slip*: a rare variant of a common value.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

_OTHER_WIDTH = re.compile("[\uff00-\uffef]+")
_TIMES_RARER = 5
_FEWEST_LETTERS = 3
_COMMON_CODE = 10  # A variant of a code is a slip only if it occurs once, and the code this often.


def trimmed(text: str) -> str:
    """Return one spelling for all paddings, widths of letters, and ways to encode an accent."""
    if not text.isascii():
        text = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        text = unicodedata.normalize("NFC", text)
    return " ".join(text.split())


def folded(text: str) -> str:
    """Do as `trimmed` does, and also drop letter case and typography, as in m²."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_rare(count: int, usual_count: int) -> bool:
    """Return whether a spelling is rare beside the usual one."""
    return count * _TIMES_RARER <= usual_count or count == 1 < usual_count


def _is_code(text: str) -> bool:
    """Return whether a text's case is likely to be meant, as in Aa or AaBb and unlike in a word."""
    is_regular = text in (text.lower(), text.upper(), text.title(), text.capitalize())
    return not is_regular or sum(map(str.isalpha, text)) < _FEWEST_LETTERS


def _is_slip(text: str, count: int, usual_count: int, is_padded: bool) -> bool:
    if count == 1 and is_padded:
        return True
    if _is_code(text):
        return count == 1 and usual_count >= _COMMON_CODE
    return is_rare(count, usual_count)


def _slips(counts: Mapping[str, int], unpadded: Container[str]) -> tuple[dict[str, str], bool]:
    """Return the usual spelling of each slip, and whether letter case tells values apart."""
    keys = [text.lower() if text.isascii() else folded(text) for text in counts]
    if len(set(keys)) == len(keys):
        return {}, False
    groups = defaultdict(list)
    for key, text in zip(keys, counts, strict=True):
        groups[key].append(text)
    slips, padded_slips, n_meant = dict[str, str](), dict[str, str](), 0
    for group in (group for group in groups.values() if len(group) > 1):
        usual, *others = sorted(group, key=lambda text: (-counts[text], text not in unpadded, text))
        padded = [text for text in others if text not in unpadded and usual in unpadded]
        meant = [t for t in others if not _is_slip(t, counts[t], counts[usual], t in padded)]
        n_meant += sum(counts[text] for text in meant if _is_code(text))
        if not meant:
            slips |= dict.fromkeys(others, usual)
            padded_slips |= dict.fromkeys(padded, usual)
    # Where such codes outnumber the slips, those too are meant, unless spaces give them away.
    case_matters = n_meant > sum(map(counts.__getitem__, slips))
    return padded_slips if case_matters else slips, case_matters


def totals(texts: Sequence[str], counts: Sequence[int]) -> dict[str, int]:
    """Add up the counts of equal texts, and leave out those that are empty or have no rows."""
    found: dict[str, int] = {}
    for text, count in zip(texts, counts, strict=True):
        if text and count:
            found[text] = found.get(text, 0) + count
    return found


def usual_spellings(texts: list[str], counts: Sequence[int]) -> tuple[list[str], bool]:
    """Return the spelling that stands for each text, and whether letter case tells values apart.

    `counts` has the number of rows of each text.
    """
    spellings = list(map(trimmed, texts))
    spelled_counts = totals(spellings, counts)
    slips, case_matters = _slips(
        spelled_counts, spelled_counts if spellings == texts else set(texts)
    )
    return [slips.get(text, text) for text in spellings] if slips else spellings, case_matters
