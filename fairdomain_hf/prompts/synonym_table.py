"""Clinical wording for eyes and chests: a line for each meaning, filed under the context in which it holds.

`<phrase` is recognised but never written. `>phrase` is written but never replaced, since it has other meanings too.
A phrase alone on its line is a fixed term, whose words are left as they are. Phrases on one line share their number
and their part of speech, so that any can stand where another did.
"""

import re

from fairdomain_hf.prompts.text import AUXILIARIES, CONJUNCTIONS, PREPOSITIONS


class Context:
    """Patterns for what must come `after`, `not_after` and `before` a phrase, and for the `topic` of its note."""

    def __init__(self, after: str = "", not_after: str = "(?!)", before: str = "", topic: str = "") -> None:
        self._previous = re.compile(rf"(?:{after})\Z", re.IGNORECASE)
        self._not_previous = re.compile(rf"\b(?:{not_after})\s+\Z", re.IGNORECASE)
        self.next = re.compile(before, re.IGNORECASE)
        self.topic = re.compile(topic, re.IGNORECASE)

    def follows(self, words: str) -> bool:
        return bool(self._previous.search(words)) and not self._not_previous.search(words)


_START = r"(?:^|[.!?:;]\s|\n)\s*"
_END = rf"\s*(?:$|[.,;:!?()\d]|(?:{PREPOSITIONS}|{CONJUNCTIONS}|{AUXILIARIES}|show\w*|demonstrat\w+|reveal\w*|only)\b)"
_OBJECT = rf"\s+(?!(?:{PREPOSITIONS}|{CONJUNCTIONS}|{AUXILIARIES}|any|no|not|s?he|him|her|it)\b)\w"
_PATIENT = r"\b(?:s?he|patient|pt|who)\s+(?:also\s+)?"
_NO_VERB_NEXT = r"(?!\s+\w+ing\b)"
_EYES = r"\b(?:optic|eyes?|glaucom\w+|fundus|\w*retinal?|\w*ocular|IOP)\b|\b(?:rim|disc|cup)\b.{1,20}\b(?:rim|cup)\b"
_CHESTS = r"\b(?:lungs?|pulmonary|lobes?|chest|CXR|consolidat\w+|pneumo\w+|pleura\w*|\w+tubated|nasogastric|NG)\b"

ANYWHERE = Context()
PHRASE_END = Context(before=_END)
NOT_OF_TUMOURS = Context(before=_END, not_after=r"(?:\w+omas?|tumou?rs?|cancers?|\w+plas\w+|disease),?")
# Nothing follows that shares the phrase's first word ("loss of vision or hearing") or agrees with its number.
CLAUSE_END = Context(before=rf"\s*(?:$|[.;!?()]|(?:{PREPOSITIONS})\b)")
# No word before it makes another disease of it, as "ocular" does of hypertension and "hay" of fever.
UNQUALIFIED = Context(
    after=rf"{_START}|(?:[,(]|\b(?:of|with|and|or|has|had|no|for|includes|included|known|controlled|treated))\s*",
    before=_END,
)
WITH_DETERMINER = Context(after=r"\b(?:the|our|an?)\s+")
WITHOUT_ARTICLE = Context(not_after=r"an?(?: \w+)?")
BEFORE_NOUN = Context(before=_OBJECT, not_after=AUXILIARIES)
BEFORE_SHADOW = Context(before=r"(?: [\w-]+,?){0,4} (?:opaci|consolidat|infiltrat|shadow|haz|pattern|air[ -]?space)")
BEFORE_DIAGNOSIS = Context(
    not_after=r"(?:s?he|patient|pt) (?:is|was|has been)(?: \w+)?",
    before=r"(?!\s+(?:his|her|their|using|taking|life|MRI|(?:\w+ ){0,2}(?:drops|medications?|treatment|use))\b)",
)
LABORATORY = Context(
    not_after="has|have|had",
    before=r"\s+(?:serum|CRP|c-react\w+|IOP|intraocular|eye pressure|aspartate|AST|procalcitonin|d-dimer|troponin|"
    r"interleukin|erythrocyte|ESR|lymphocyte|eosinophil|prothrombin|inflammatory|LDH|ferritin)",
)
SENTENCE_START = Context(after=_START)
AFTER_HISTORY = Context(after=r"\bhistory\s+")
COMMAND = Context(after=rf"{_START}|\b(?:please|kindly|you),? ", before=r"\s+(?:only|the|both|each|all)\b")
FINITE_VERB = Context(not_after=rf"(?:{AUXILIARIES}|having)(?: \w+ly| not| now| since| also| then)?")
TEST_SHOWS = Context(
    not_after=rf"{AUXILIARIES}|as|not|the|an?|\w+ly|well|s?he|patient|pt", before=rf"{_OBJECT}|\s+no\b"
)
PATIENT_DOES = Context(after=_PATIENT, before=_NO_VERB_NEXT + _OBJECT)
PATIENT_DENIES = Context(
    after=_PATIENT, before=rf"{_NO_VERB_NEXT}(?!\s+(?:an?|the|this|his|all|ever|longer|more|one)\b){_OBJECT}"
)
PASSIVE_VERB = Context(after=r"\b(?:is|are|was|were|be|been|previously|incidentally)\s+", before=rf"(?!\s+to\b){_END}")
# In a note about eyes, RUL is the right upper lid.
ABOUT_CHESTS = Context(topic=_CHESTS, not_after="(?:left|right) (?:and|or)|eyelid|lid|lens|corneal|vitreous")
# In a note about the heart, ETT is the exercise tolerance test.
ABOUT_AIRWAYS = Context(
    topic=rf"(?s)\A(?!.*\b(?:exercise|exertion\w*|treadmill|angina|Bruce)\b).*?(?:{_CHESTS})",
    not_after="positive|negative|normal|abnormal",
    before=r"(?!\W+(?:is |was )?(?:positive|negative|normal|abnormal|show\w+)\b)",
)
ABOUT_EYES = Context(
    topic=_EYES,
    not_after=r"orbital|lid|cervical|lumbar|\w*vertebral|herniated|eye|one",
    before=rf"(?!\s+of\s+(?!the|this|both))(?!\s+to\s+dis[ck]){_END}",
)

TABLE = {
    ANYWHERE: """
        no evidence of | no sign of | >no indication of
        without evidence of | without signs of | with no evidence of
        suggestive of | suspicious for | <suspicious of
        typical of | typical for | >characteristic of
        typical for age
        because of | owing to | on account of
        apart from | aside from
        prior to | >before
        approximately | roughly
        predominantly | mainly | mostly | chiefly
        particularly in | especially in | notably in
        particularly at | especially at | notably at
        subsequently | >later
        more prominent | more pronounced | more marked
        more evident | more apparent | more conspicuous
        medical history | past medical history | <PMH | <PMHx
        family history | family medical history | <FHx
        is referred for | has been referred for | >is sent for
        was referred for | >was sent for
        is seen for | is being seen for | is in clinic for
        remarkable for | notable for
        for evaluation of | for assessment of
        follow-up visit | follow-up appointment | review appointment | <follow up visit | <followup visit
        routine eye examination | routine eye exam | regular eye check | routine ocular examination
        eye examination | eye exam | ophthalmic examination | ocular examination
        physical examination | physical exam | clinical examination
        emergency department | emergency room
        general practitioner | family doctor | primary care physician
        on admission | at admission | upon admission
        at initial presentation | at first presentation | on first presentation
        laboratory tests | laboratory studies | laboratory investigations | lab tests
        laboratory results | laboratory findings | lab results
        normal range | reference range | reference interval
        normal range of motion
        C-reactive protein | CRP
        aspartate aminotransferase | aspartate transaminase | AST
        erythrocyte sedimentation rate | ESR
        white cell count | white blood cell count | leukocyte count | WBC count
        oxygen saturation | O2 saturation
        oxygen requirements | oxygen needs
        supplemental oxygen | supplementary oxygen
        mechanical ventilation | ventilator support
        complete recovery | full recovery
        shortness of breath | dyspnoea | dyspnea | breathlessness
        dry cough | non-productive cough | nonproductive cough
        anosmia | >loss of smell
        myalgias | muscle aches | muscle pains
        odynophagia | painful swallowing
        diarrhoea | diarrhea
        oedema | edema
        hypoxaemia | hypoxemia
        lymphopenia | lymphocytopenia
        heart failure | cardiac failure
        heart disease | cardiac disease
        ischaemic heart disease | ischemic heart disease
        congenital heart disease
        coronary heart disease
        rheumatic heart disease
        renal disease | kidney disease
        renal failure | kidney failure
        chronic obstructive pulmonary disease | COPD
        acute respiratory distress syndrome | ARDS
        chest X-ray | chest radiograph | chest film | CXR | <chest xray | <chest x ray
        chest X-rays | chest radiographs | chest films
        anteroposterior chest X-ray | AP chest X-ray | AP chest radiograph | anteroposterior chest radiograph
        posteroanterior chest X-ray | PA chest X-ray | PA chest radiograph | posteroanterior chest radiograph
        radiological | radiologic
        airspace | air space | air-space
        ill-defined | poorly defined | <ill defined
        perihilar | peri-hilar
        lung bases | pulmonary bases
        lung parenchyma | pulmonary parenchyma
        lung markings | pulmonary markings
        heart border | cardiac border | heart margin
        heart borders | cardiac borders | heart margins
        cardiomegaly | cardiac enlargement
        nasogastric tube | NG tube
        central venous catheter | central line | central venous line | CVC
        intercostal drain | chest drain | chest tube
        prior radiograph | previous radiograph | earlier radiograph
        intraocular pressure | IOP | >eye pressure
        intraocular pressures | >eye pressures | <IOPs
        mmHg | mm Hg
        cup-to-disc ratio | cup-disc ratio | cup/disc ratio | C/D ratio | <cup to disc ratio
        retinal nerve fibre layer | retinal nerve fiber layer | RNFL
        primary open-angle glaucoma | POAG | <primary open angle glaucoma
        normal-tension glaucoma | normal-pressure glaucoma | <normal tension glaucoma
        fundus photograph | fundus photo | retinal photograph
        fundus photographs | fundus photos | retinal photographs
        visual field defect | visual field deficit
        visual field test | visual field examination
        blurred vision | blurry vision | blurring of vision | visual blurring
        double vision | diplopia
        eye pain | ocular pain
        eye drops | eyedrops | ophthalmic drops
        disc haemorrhage | disc hemorrhage
        this image | this picture | the given image
        this medical image | this clinical image | the given medical image
    """,
    PHRASE_END: """
        bilaterally | >on both sides
        sore throat | painful throat
        general malaise | generalised malaise | generalized malaise
        both lungs | both lung fields | <bilateral lungs
        for glaucoma screening | for glaucoma testing | for a glaucoma check
    """,
    NOT_OF_TUMOURS: """
        in situ | >in place
    """,
    CLAUSE_END: """
        onset of symptoms | >symptom onset
        change in vision | change in eyesight | >visual change | >vision change
        changes in vision | changes in eyesight | >visual changes | >vision changes
        loss of vision | >vision loss | >visual loss
        dry eyes | ocular dryness | dryness of the eyes
        the lungs | >the lung fields
    """,
    UNQUALIFIED: """
        hypertension | high blood pressure | arterial hypertension | >systemic hypertension | <HTN
        diabetes | diabetes mellitus
        fever | pyrexia
        fatigue | tiredness
        myopia | nearsightedness | short-sightedness
        hyperopia | hypermetropia | farsightedness
    """,
    WITH_DETERMINER: """
        intensive care unit | ICU | <ITU
    """,
    WITHOUT_ARTICLE: """
        blood analysis | blood testing | blood work
        myalgia | muscle pain | <muscle ache
    """,
    BEFORE_NOUN: """
        occasional | >intermittent
    """,
    BEFORE_SHADOW: """
        diffuse | widespread
        subtle | faint
        persistent | persisting
    """,
    BEFORE_DIAGNOSIS: """
        consistent with | compatible with | in keeping with
    """,
    LABORATORY: """
        elevated | raised | increased
        decreased | reduced
    """,
    SENTENCE_START: """
        please | kindly
        however, | nevertheless,
        in addition, | additionally, | furthermore,
        examination of the | assessment of the | evaluation of the
        findings are | the findings are | these findings are
        appearances are | the appearances are
    """,
    AFTER_HISTORY: """
        includes | is notable for | is significant for
        included | was notable for | was significant for
    """,
    COMMAND: """
        segment | outline | delineate | contour | trace | demarcate
    """,
    FINITE_VERB: """
        presents for | attends for | comes in for
        presented for | attended for | came in for
        presents to the | >comes to the
        presented to the | >came to the
        presented to our | >came to our
        returns for | >comes back for | >is back for
        returned for | >came back for
    """,
    TEST_SHOWS: """
        shows | demonstrates | reveals
        showed | demonstrated | revealed
        showing | demonstrating | revealing
    """,
    PATIENT_DOES: """
        reports | notes | mentions | <complains of | <describes
        reported | >mentioned | <complained of
        was diagnosed with | received a diagnosis of
        required | >needed
        requires | >needs
    """,
    PATIENT_DENIES: """
        denies | denies any | reports no
        denied | denied any | reported no
    """,
    PASSIVE_VERB: """
        observed | identified | >noted
        performed | carried out
        obtained | >acquired
    """,
    ABOUT_CHESTS: """
        right upper lobe | RUL
        right lower lobe | RLL
        left upper lobe | LUL
        mid zone | middle zone | midzone | mid-zone
        mid zones | middle zones | midzones | mid-zones
        left lower lobe | LLL
        opacities | opacifications
    """,
    ABOUT_AIRWAYS: """
        endotracheal tube | ET tube | ETT
    """,
    ABOUT_EYES: """
        >disc | optic disc | optic nerve head | <optic disk
        cup | optic cup
        rim | neuroretinal rim | neural rim
        healthy rim | healthy neuroretinal rim | intact rim | intact neuroretinal rim
        small cup | small optic cup | small-sized cup
        moderate cup | moderate optic cup | moderately sized cup | medium-sized cup
        glaucoma is likely | glaucoma is probable
        glaucoma is seen | glaucoma is observed | glaucoma is evident | glaucoma is detected
    """,
}
