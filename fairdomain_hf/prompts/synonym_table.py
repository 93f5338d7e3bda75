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
_OBJECT = rf"\s+(?!(?:{PREPOSITIONS}|{CONJUNCTIONS}|{AUXILIARIES}|any|no|not|having|being|feeling|s?he|it)\b)\w"
_EYE = r"\b(?:optic|eyes?|glaucom\w+|fundus|\w*retinal?|\w*ocular|IOP)\b"
_EYE += r"|\b(?:rim|disc)\b.{1,20}\bcup\b|\bcup\b.{1,20}\b(?:rim|disc)\b"

ANYWHERE = Context()
PHRASE_END = Context(before=_END)
BEFORE_NOUN = Context(before=_OBJECT, not_after=rf"{AUXILIARIES}|very|more|most|less|\w+ly")
SENTENCE_START = Context(after=_START)
COMMAND = Context(after=rf"{_START}|\b(?:please|kindly|you),? ", before=r"\s+(?:only|the|both|each|all)\b")
ACTIVE_VERB = Context(not_after=rf"{AUXILIARIES}|as|not|the|an?|\w+ly|well", before=rf"{_OBJECT}|\s+no\b")
PATIENT_SAYS = Context(after=r"\b(?:s?he|patient|pt|who)\s+(?:also\s+)?", before=rf"(?!\s+\w+ing\b){_OBJECT}")
PASSIVE_VERB = Context(after=r"\b(?:is|are|was|were|be|been|previously|incidentally)\s+", before=rf"(?!\s+to\b){_END}")
LABORATORY = Context(
    not_after="an?|has|have|had",
    before=r"\s+(?:serum|CRP|c-react\w+|IOP|intraocular|eye pressure|aspartate|procalcitonin|d-dimer|troponin|"
    r"interleukin|erythrocyte|lymphocyte|eosinophil|prothrombin|oxygen sat|white|inflammatory|LDH|ferritin)",
)
ABOUT_EYES = Context(topic=_EYE, before=_END, not_after=r"orbital|lid|cervical|lumbar|\w*vertebral|herniated|eye|one")
SYSTEMIC = Context(
    before=_END,
    after=rf"{_START}|(?:[,(]|\b(?:of|with|and|or|has|had|no|for|includes|included|known|controlled|treated))\s*",
)

TABLE = {
    ANYWHERE: """
        no evidence of | no sign of | >no indication of
        without evidence of | without signs of | with no evidence of
        consistent with | compatible with | in keeping with
        suggestive of | suspicious for | <suspicious of
        typical of | typical for | characteristic of
        because of | owing to | on account of
        as well as
        apart from | aside from
        prior to | >before
        approximately | roughly
        predominantly | mainly | mostly | chiefly
        particularly in | especially in | notably in
        particularly at | especially at | notably at
        subsequently | >later
        bilaterally | on both sides
        more prominent | more pronounced | more marked
        more evident | more apparent | more conspicuous
        medical history | past medical history | <PMH | <PMHx
        family history | family medical history | <FHx
        history includes | history is notable for | history is significant for
        history included | history was notable for | history was significant for
        remarkable for | notable for
        was unremarkable | was without note
        presents for | attends for | comes in for
        presented for | attended for | came in for
        presents to the | comes to the
        presented to the | came to the | <attended the
        presented to our | came to our
        is referred for | has been referred for | is sent for
        was referred for | was sent for
        returns for | comes back for | is back for
        returned for | came back for
        is seen for | is being seen for | is in clinic for
        was diagnosed with | received a diagnosis of
        for evaluation of | for assessment of
        follow-up visit | follow-up appointment | review appointment | <follow up visit | <followup visit
        routine eye examination | routine eye exam | regular eye check | routine ocular examination
        eye examination | eye exam | ophthalmic examination | ocular examination
        physical examination | physical exam | clinical examination
        emergency department | emergency room | <A&E
        intensive care unit | ICU | <ITU
        general practitioner | family doctor | primary care physician
        on admission | at admission | upon admission
        at initial presentation | at first presentation | on first presentation
        laboratory tests | laboratory studies | laboratory investigations | lab tests
        laboratory results | laboratory findings | lab results
        blood analysis | blood testing | blood work
        normal range | reference range | reference interval
        C-reactive protein | CRP
        aspartate aminotransferase | aspartate transaminase | AST
        erythrocyte sedimentation rate | ESR
        white cell count | white blood cell count | leukocyte count | WBC count
        oxygen saturation | O2 saturation
        oxygen requirements | oxygen needs
        supplemental oxygen | supplementary oxygen
        mechanical ventilation | ventilator support
        complete recovery | full recovery
        onset of symptoms | symptom onset
        shortness of breath | dyspnoea | dyspnea | breathlessness
        dry cough | non-productive cough | nonproductive cough
        myalgia | muscle pain | <muscle ache
        myalgias | muscle aches | muscle pains
        odynophagia | painful swallowing
        anosmia | loss of smell
        fatigue | tiredness
        diarrhoea | diarrhea
        oedema | edema
        hypoxaemia | hypoxemia
        lymphopenia | lymphocytopenia
        heart failure | cardiac failure
        heart disease | cardiac disease
        ischaemic heart disease | ischemic heart disease
        congenital heart disease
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
        ground-glass | ground glass
        ill-defined | poorly defined | <ill defined
        perihilar | peri-hilar
        opacities | opacifications
        infiltrates
        both lungs | the two lungs | <bilateral lungs
        both lung fields | the lung fields on both sides
        lung bases | pulmonary bases
        lung parenchyma | pulmonary parenchyma
        lung markings | pulmonary markings
        mid zone | middle zone | midzone | mid-zone
        mid zones | middle zones | midzones | mid-zones
        right upper lobe | RUL
        right lower lobe | RLL
        left upper lobe | LUL
        left lower lobe | <LLL
        heart border | cardiac border | heart margin
        heart borders | cardiac borders | heart margins
        cardiomegaly | cardiac enlargement
        peripheral distribution | peripheral pattern of distribution
        endotracheal tube | ET tube | ETT
        nasogastric tube | NG tube
        central venous catheter | central line | central venous line | CVC
        intercostal drain | chest drain | chest tube
        prior radiograph | previous radiograph | earlier radiograph
        intraocular pressure | IOP | eye pressure
        intraocular pressures | eye pressures | <IOPs
        mmHg | mm Hg
        cup-to-disc ratio | cup-disc ratio | cup/disc ratio | C/D ratio | <cup to disc ratio
        retinal nerve fibre layer | retinal nerve fiber layer | RNFL
        primary open-angle glaucoma | POAG | <primary open angle glaucoma
        normal-tension glaucoma | normal-pressure glaucoma | <normal tension glaucoma
        glaucoma screening | glaucoma testing | glaucoma check
        optical coherence tomography
        fundus photograph | fundus photo | retinal photograph
        fundus photographs | fundus photos | retinal photographs
        visual field defect | visual field deficit | field defect
        visual field test | visual field examination
        blurred vision | blurry vision | blurring of vision | visual blurring
        double vision | diplopia
        change in vision | change in eyesight | visual change | vision change
        changes in vision | changes in eyesight | visual changes | vision changes
        loss of vision | vision loss | visual loss
        eye pain | ocular pain
        dry eyes | ocular dryness | dryness of the eyes
        eye drops | eyedrops | ophthalmic drops
        disc haemorrhage | disc hemorrhage
        myopia | nearsightedness | short-sightedness
        hyperopia | hypermetropia | farsightedness
        this image | this picture | the given image
        this medical image | this clinical image | the given medical image
    """,
    PHRASE_END: """
        in situ | >in place
        carcinoma in situ
        sore throat | painful throat
        general malaise | generalised malaise | generalized malaise
        the lungs | >the lung fields
        chest pain | thoracic pain
    """,
    SYSTEMIC: """
        hypertension | high blood pressure | arterial hypertension | systemic hypertension | <HTN
        diabetes | diabetes mellitus
        fever | pyrexia
    """,
    BEFORE_NOUN: """
        occasional | intermittent | sporadic
        widespread | diffuse
        subtle | faint
        persistent | persisting
        multiple | >several
    """,
    LABORATORY: """
        elevated | raised | increased
        decreased | reduced
    """,
    SENTENCE_START: """
        please | kindly
        however, | nevertheless,
        in addition, | additionally, | furthermore,
        examination of | assessment of | evaluation of | inspection of
        findings are | the findings are | appearances are | the appearances are
    """,
    COMMAND: """
        segment | outline | delineate | contour | trace | demarcate
    """,
    ACTIVE_VERB: """
        shows | demonstrates | reveals
        showed | demonstrated | revealed
        showing | demonstrating | revealing
    """,
    PATIENT_SAYS: """
        reports | complains of | describes | <notes
        reported | >described | <complained of
        denies | reports no | does not report | <denies any
        denied | reported no | did not report | <denied any
        required | needed
        requires | needs
    """,
    PASSIVE_VERB: """
        seen
        noted | observed | identified
        performed | carried out
        obtained | acquired
    """,
    ABOUT_EYES: """
        >disc | optic disc | optic nerve head | <optic disk
        cup | optic cup
        rim | neuroretinal rim | neural rim
        healthy rim | healthy neuroretinal rim | intact rim | intact neuroretinal rim
        small cup | small optic cup | small-sized cup
        moderate cup | moderate optic cup | moderately sized cup | medium-sized cup
        enlarged cup | enlarged optic cup | >large cup
        glaucoma is likely | glaucoma is probable
        glaucoma is seen | glaucoma is observed | glaucoma is evident | glaucoma is detected
    """,
}
