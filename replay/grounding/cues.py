"""The words around a figure that tell how it is meant."""

from __future__ import annotations

import re

HEDGE_BEFORE = re.compile(
    r"(?:about|around|approx\w*\.?|roughly|nearly|almost|close to|over|under|above|below|than|up to"
    r"|at least|some|rund|etwa|ca\.|environ|[~≈<>]|약|대략|거의)[ *_]{0,3}(?:[^\w\s]|[a-z]{3} )?$",
    re.I,
)
HEDGE_AFTER = re.compile(
    r"\+|s\b|여|\S{0,3} ?(?:정도|가량|쯤|대|내외|안팎|이상|이하|미만|넘|남짓|or so|or more)"
)
COMPUTED = re.compile(
    r"total|sum\b|altogether|combined|together|in all|comes? to|both|each|\bper\b|average|mean\b|differ"
    r"|\bthan\b|\bsav(?:e|ing)|\bmore\b|\bless\b|cheaper|warmer|colder|cooler|higher|lower|remain|after"
    r"|includ|\bwith tax|discount|\boff\b|increas|decreas|\b(?:up|down|rose|fell)\b|change|equal|result"
    r"|times|plus|minus|product of|convert|left over|[=×÷+]|총|합|모두|전체|평균|차이|차액|더 |보다|할인"
    r"|절약|포함|남은|원이 남|거스름|증가|감소|[개명박]당",
    re.I,
)
SUBSET = re.compile(r"(?:top|first|last|other|remaining|중|중에서?|상위|나머지) \**$", re.I)
SUBSET_AFTER = re.compile(r"\** (?:of|out of|more|others?|are|were|have|had)\b", re.I)
CHOICE = re.compile(r"(?:reply with|choose|pick|select|\b\d(?:,| or|, or)) \**$", re.I)
CHOICE_AFTER = re.compile(r"\**(?: or \d\b|번[ 을은이과])")
FILTERED = re.compile(r"\b(?:under|below|over|above|than|within|between)\b|이하|이상|미만|초과|이내", re.I)
AMOUNT = re.compile(r"(?:quantity|amount|수량)\S{0,3}(?: is| of)? \**$", re.I)
"""How much there is of one thing is a value, and does not follow from how many results there are."""
AMOUNT_AFTER = re.compile(r"\** (?:units?|(?:is |are )?left(?! to\b))\b|\**개\S? ?남", re.I)
MEASURE = re.compile(r"([^\W\d]+):?(?: is| of)? \**$")
MEASURE_AFTER = re.compile(r"\** (?:is |are )?in ([^\W\d]+)")
"""The same, if the word names a number in a result: "3 in stock", but not "3 in progress"."""
TALLIES = frozenset({"total", "count", "all", "found"})
"""These may name a number in a result, and still lead to a count of results."""
HOUR_AFTER = re.compile(r"\** (?:o['’]clock|in |at night)", re.I)
NAMES_AN_ID = re.compile(
    r"(?:(?:number|no\.|\bid|ending in|번호)\S{0,3}"
    # "Room 12": a noun stands right before it, and not a verb or a word that leads to a quantity.
    r"|\b(?!(?:are|were|be|have|had|got|found|cost|of|to|for|at|in|on|by|with|from|and|or|but|the|a|all|only"
    r"|just|about|around|over|under|than|still)\b)[a-z]+(?<!s)(?<!ed)(?<!ly):?|[가-힣]+(?<![은는이가을를총약]))"
    r" \**$",
    re.I,
)
SCALE_BEFORE = re.compile(r"(?:out of |/ ?|per )$", re.I)
BELOW_ZERO = re.compile(r"below|minus|negative|영하|drop|fell|down", re.I)
SENTENCE_END = re.compile(r"[.!?。](?=\s)|\n")
ITEM = re.compile(r"^(?:[-*•]|(?:#+ |\*\*)?\d+[.)]|\|(?! ?:?-))\**[ \t]", re.M)
