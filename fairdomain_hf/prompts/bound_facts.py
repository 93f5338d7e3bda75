"""Facts that tie a note to its patient's sex, age or origin. A note that holds one keeps that attribute."""

import re


def _any_of(words: str, capitals: str = "(?!)") -> re.Pattern[str]:
    """Whole words in any case, one pattern to a word. `capitals` are abbreviations, which match only as written."""
    return re.compile(rf"\b(?:(?i:{'|'.join(words.split())})|{'|'.join(capitals.split())})\b")


_CHILDBEARING = r"""
    pregnan\w* gestation\w* trimester \w*gravid\w* \w*parous parity (?:post|ante|peri|intra)-?(?:partum|natal)
    prenatal puerper\w* obstetric\w* (?:pre-?)?eclamp\w* f(?:o)?et(?:al|us) placent\w* amnio\w* miscarr\w* abortion
    c(?:a)?esarean c-section childbirth birth deliver(?:y|ed) labou?r breast-?\s?(?:feed\w*|fed) lactating lactation
    nursing menstrua\w* menses menarche \w*menorrh\w* periods \w*menopaus\w* contracepti\w* \w*fertil\w* G\d+\s?P\d+
    expecting (?:weeks?|months?)\salong the\spill choriocarcinoma hyperemesis
"""
_CHILDBEARING_CAPITALS = "LMP IVF IUD OCP HRT hCG HCG EGA EDD HELLP"
_RELATIVES = r"""
    (?:grand|step)?-?(?:mother|father|parent|son|daughter|child|children)s? mum mom dad brothers? sisters? siblings?
    twins? aunts? uncles? nieces? nephews? cousins? bab(?:y|ies)
"""

SEX_BOUND = _any_of(
    _CHILDBEARING
    + r"""
    breasts? mamm\w* mastectom\w* mastitis lumpectom\w* nipples? ovar\w* oophor\w* salping\w* fallopian tubal
    \w*uter(?:us|ine) hysterec\w* endometri\w* fibroids? cervix cervical\s(?:cancer|carcinoma|smear|screening|dysplasia)
    pap\s(?:smear|test) \w*vagin\w* vulv\w* gyn(?:a)?ec\w* (?:o)?estr(?:ogen|adiol) progest\w* tamoxifen letrozole
    anastrozole catamenial lymphangioleiomyomatosis turner rett hormon\w* prostat\w* testis testes testic\w*
    testosterone androgen\w* orchi\w* scrot\w* epididym\w* seminoma penis penile erectile vasectom\w* circumcis\w*
    varicocele hydrocele \w*sperm\w* semen tamsulosin flomax finasteride klinefelter h(?:a)?emophilia duchenne x-linked
    baldness beard trans transgender non-?binary widow(?:er)? housewife nun monk priest \w+(?<!hu)(?<!ger)(?<!ro)man
    waitress waiter actress latin[oa] filipin[oa] mr mrs ms miss sir madam gleason impoten\w* viagra raloxifene
    """,
    f"{_CHILDBEARING_CAPITALS} PSA BPH TURP PCOS TAH BSO LAM DCIS LCIS",
)
AGE_BOUND = _any_of(
    _CHILDBEARING
    + _RELATIVES
    + r"""
    age[ds]? elderly old(?:er)? young\w* youth geriatric\w* senile frail\w* dementia alzheimer\w* presbyop\w* retire\w*
    pension\w* medicare veteran (?:care|residential)\shome p(?:a)?ediatric\w* juvenile adolescen\w* teen\w* childhood
    infan\w* neonat\w* newborn toddler boy girl pubert\w* school\w* student college university born prematur\w*
    (?:early|late)[-\s]onset decades? \d\d\+?[-\s](?:pack[-\s])?(?:years?|yrs?) [a-z]+(?:ty|teen)(?:-\w+)?[-\s]years?
    y/?o 19\d\d [2-9]0s (?:twen|thir|for|fif|six|seven|eigh|nine)ties prostat\w* giant\scell polymyalgia
    """,
    f"{_CHILDBEARING_CAPITALS} DOB AMD ARMD BPH",
)
ORIGIN_BOUND = _any_of(
    r"""
    ancestry descent heritage ethnic\w* race racial native immigra\w* emigra\w* refugee originally born
    interpreter translat(?:or|ed|ion) speaks? speaking language sickle thalass\w* albin\w* complexion fitzpatrick
    african caucasian asian hispanic latin[oa]
    (?:chinese|japanese|korean|indian|vietnamese|european|[a-z]+(?:ian|ish|ese|can))\s+patient
    """
)
# Pronouns may be theirs, and "her husband" says something of both.
OTHER_PEOPLE = _any_of(
    _RELATIVES
    + r"""
    husband wife spouse partner fianc\w+ (?:boy|girl)?friends? relatives? neighbou?rs? colleagues? co-?workers?
    (?:room|house|flat)mates? carer caregiver donor visitor nurse dr
    """
)
