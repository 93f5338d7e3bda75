"""Everyday wording around the clinical terms, in the notation of `synonym_table.py`.

The meaning guard does not know this table, so it judges these edits as it would a language model's.
"""

from fairdomain_hf.prompts.synonym_table import (
    ANYWHERE,
    FINITE_VERB,
    PATIENT_DOES,
    SENTENCE_START,
    TEST_SHOWS,
    Context,
)
from fairdomain_hf.prompts.text import AUXILIARIES, PREPOSITIONS

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_COUNT = rf"(?:\d+|{'|'.join(_NUMBERS)})"
_TIME = r"(?:hour|day|week|month)s?\b"
_SIGN = r"(?:opaci\w+|consolidations?|infiltrates?|shadow\w*|nodules?|mass|lesions?|density|pattern|changes)"
_SYMPTOM = r"(?:symptoms|cough|fever|pyrexia|pain|dyspno?ea|breath|malaise|throat|diarrho?ea|myalgia|headaches?)"
_WHERE = r"(?:the|both|all|bilateral|left|right|upper|lower|mid|middle|lung|and|to|basal|perihilar|superior|inferior)"
_PLACE = rf"\s+(?:{_WHERE},? )+(?:lobes?|zones?|lungs?|fields?|bases?|regions?|hemithorax|quadrants?)\b"
_CHANGE = r"increase|decrease|changes?|improvement|reduction|difference|resulting|results?|than"
_NEGATION = r"no|not|non|never|neither|without|den\w+|negative|absen\w+|free|exclud\w+|ruled?|lack\w*"
_PAST = r"(?:was|had|has|is|presents|denies|reports|underwent|\w+ed)\b"

PLAIN_TABLE = {
    ANYWHERE: """
        along with | together with
        compared to | compared with | >in comparison with
        at that time | at that point
        on arrival | upon arrival
        on presentation | at presentation | upon presentation
        on examination | upon examination
        on auscultation | upon auscultation
        in retrospect | in hindsight
        in the setting of | in the context of
        in view of | in light of
        with respect to | with regard to
        with a history of | <with history of
        past history | previous history | prior history
        adjacent to | >next to
        areas of | regions of
        an area of | a region of
        initially | >at first
        currently | at present | presently
        therefore | consequently
        especially | particularly
        almost | nearly
        numerous | >many
        noticeable | appreciable
        necessitating | requiring
        were required | were needed | were necessary
        was required | was needed | was necessary
        turned out to be | proved to be | was found to be
        appropriately positioned | correctly positioned | correctly placed | properly sited
        inappropriately positioned | incorrectly positioned | incorrectly placed | <malpositioned
        blood tests | >blood investigations | >blood studies
        laboratory values | lab values
        breathing difficulty | difficulty breathing | difficulty in breathing
        breathing difficulties | difficulties in breathing
        flu-like | <flu like
        plain film | plain radiograph | plain X-ray
        CT scan | CT study | CT examination
        computed tomography scan | computed tomography study
        right-sided | <right sided | >right
        left-sided | <left sided | >left
        to hospital | to the hospital
        from hospital | from the hospital
        in nature | in character
    """,
    Context(): "\n".join(f"{word}-day | {number}-day" for number, word in enumerate(_NUMBERS, 1)),
    Context(after=r"(?:^|[\s(])", not_after=rf"{_COUNT} (?:to|or|and)|\w+ty", before=rf" {_TIME}"): "\n".join(
        f"{word} | {number}" for number, word in enumerate(_NUMBERS, 1)
    ),
    SENTENCE_START: """
        also | additionally
        the patient | >this patient
    """,
    Context(after=r"(?:^|[.!?:]\s|\n)\s*", before=rf"\s+{_PAST}"): "patient | >the patient | >this patient",
    FINITE_VERB: """
        presented with | >came in with | >attended with
        presents with | >comes in with | >attends with
        attended the | >went to the | >visited the
    """,
    PATIENT_DOES: """
        developed | >went on to develop
        underwent | >had
    """,
    TEST_SHOWS: """
        indicating | >indicative of
        indicates | >is indicative of
    """,
    Context(after=r"\b(?:was|were|been)\s+", before=r"(?!\s+as\b)"): """
        referred to | >sent to
        transferred to | >moved to
    """,
    Context(not_after=rf"{AUXILIARIES}|\w+ly|now", before=r"(?!\s+(?:be|have|start|undergo|attend|return|take)\b)"): """
        due to | >owing to | >because of | >as a result of
    """,
    Context(not_after="just|only", before=r"\s+(?:s?he|it|the patient)\b"): "because | >since | >as",
    Context(
        before=rf"\s+(?:few|several|{_COUNT})\s+{_TIME}"
    ): "in the last | in the past | over the last | over the past",
    Context(before=rf"\s+{_COUNT}\b", not_after=r"concern\w*|worr\w+|ask\w*|talk\w*"): "about | around | >roughly",
    Context(after=rf"\b{_TIME}\s+", before=r"\s*(?:$|[.,;)]|(?:with|s?he|the patient)\b)"): """
        earlier | previously | beforehand | <prior
        later | >afterwards
    """,
    Context(after=rf"\b{_SYMPTOM}\s+", before=rf"\s+(?:about |an? |a few |few |several |{_COUNT} )+{_TIME}"): """
        for | >lasting
    """,
    Context(after=rf"\b{_SYMPTOM}\s+", before=rf"\s+(?:{_COUNT}|about|on|yesterday|last)\b"): "started | began",
    Context(not_after="the|for", before=r"\s+(?:admission|surgery|treatment|discharge|intubation|extubation)\b"): """
        after | following
    """,
    Context(before=r"\s+(?:treatment|management|evaluation|assessment|imaging|tests|investigations?|work-?up)\b"): """
        further | additional
    """,
    Context(before=r"\s+(?:surgery|study|imaging|examination|CT|scan|film|episodes?|admission|\w+ectomy)\b"): """
        previous | prior
    """,
    Context(before=r"\s+(?:plain|chest|radiograph|film|X-ray|CT|scan|examination|assessment|visit)\b"): """
        initial | first
    """,
    Context(
        after=r"\b(?:radiographs?|radiography|x-rays?|films?|CXR|CT|scans?|photographs?)\s+", before=r"\s+(?:on|at)\b"
    ): """
        obtained | acquired | taken | <performed
    """,
    Context(
        not_after=r"(?:s?he|patient|pt|man|woman|who|and)(?: \w+){0,3}|as|ha[sd]|have|\w+ly|last|first",
        before=rf"\s*(?:$|[.,;])|\s+(?:in|at|within|throughout){_PLACE}",
    ): "noted | identified | <seen | <detected | <depicted | <demonstrated | <visualised | <visualized",
    Context(before=r"\s+(?:suggestive|suspicious)\b"): "highly | strongly",
    Context(before=r"\s+'?(?:typical|high|low|normal|likely|safe|suitable|to be)\b"): "considered | deemed | judged",
    Context(before=r"\s+(?:stable|clear|unchanged|normal|present|elevated|in)\b", not_after="to|may|will|should"): """
        remains | >is still
        remain | >are still
    """,
    Context(after=rf"\b{_SIGN}\s+", before=_PLACE): """
        in | within | >located in | >situated in
        at | >located at | >situated at
        affecting | involving
    """,
    Context(before=_PLACE, not_after=_CHANGE): """
        in | within
        throughout | across
    """,
    Context(before=r"\s+(?:lung )?(?:zones|lobes|bases|fields)\b"): """
        in bilateral | >in both
        at the bilateral | >at both
    """,
    Context(before=r"\s+(?:peripheral|central|perihilar|subpleural|basal|patchy|diffuse) distribution\b"): """
        with a | <in a | <with | >showing a
    """,
    Context(before=r"\s+(?:opaci|nodul|consolidat|infiltrat|lesion)"): "lung | pulmonary",
    Context(after=r"\b(?:reticular|nodular|interstitial|glass|alveolar)\s+"): "pattern | appearance",
    Context(after=r"\b(?:space|airspace|patchy|confluent|bilateral|glass|alveolar)\s+"): "opacification | >opacity",
    # The last item of a list that nothing denies, at the end of its sentence.
    Context(
        after=rf"(?:^|\.\s)(?!~)(?:(?!\b(?:{_NEGATION}|between|both|either)\b)[^.;])*\b(?:{_SYMPTOM}|{_SIGN}),?\s+",
        before=rf"(?:\s+(?!(?:{AUXILIARIES}|{PREPOSITIONS}|{_NEGATION}|s?he|\w+ed)\b)[\w-]+){{1,3}}\s*(?:\.(?!\d)|$)",
    ): "and | >as well as | >along with | >together with",
}
