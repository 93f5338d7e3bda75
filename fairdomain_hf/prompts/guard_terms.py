"""The words that the meaning guard watches. They are compared after synonyms are brought to one form."""

import re


def _forms(entries: str) -> dict[str, str]:
    """Each of `a/b/c` means `a`."""
    return {form: entry.split("/")[0] for entry in entries.split() for form in entry.split("/")}


NEGATIONS = _forms(
    "no not non never none nor neither cannot without denies/deny/denied/denying negative absent absence free lack "
    "excluded/exclude/excludes ruled/rule nil unlikely"
)
SIDES = _forms(
    "left/lt/os/l right/rt/od/r both/bilateral/bilaterally/ou/bibasal/bibasilar unilateral ipsilateral contralateral "
    "rul rml rll lul lll"
)
POSITIONS = _forms(
    "upper lower mid/middle superior/superiorly inferior/inferiorly nasal/nasally temporal/temporally "
    "superotemporal inferotemporal superonasal inferonasal anterior posterior medial lateral apical/apex/apices "
    "basal/base/bases/basilar central/centre/center peripheral/periphery/peripherally proximal distal inner outer "
    "above below perihilar subpleural retrocardiac paramediastinal anteroposterior/ap posteroanterior/pa supine prone "
    "vertical horizontal"
)
DEGREES = _forms(
    "mild/mildly/slight/slightly moderate/moderately severe/severely marked/markedly minimal/minor major/massive "
    "small/smaller/tiny large/larger/big enlarged/enlargement/enlarging high/higher low extensive subtle "
    "increased/increase/increases/increasing/elevated/elevation/raised/rose/rising "
    "decreased/decrease/decreases/decreasing/reduced/reduction/declined/fell/falling "
    "worse/worsening/worsened/deteriorated/deterioration progressive/progression/progressed/progressing "
    "better/improved/improving/improvement regression/regressed resolved/resolving/resolution "
    "stable/stability/unchanged "
    "normal/unremarkable/healthy/intact/clear abnormal positive acute subacute chronic new early late/advanced "
    "thin/thinning/thinned thick/thickening/thickened narrow wide open closed/closure deep shallow dense patchy focal "
    "multifocal diffuse/widespread single/solitary multiple partial/partially complete/completely occasional frequent "
    "constant persistent dry productive benign malignant more less likely/probable/probably "
    "possible/possibly/may/might/could suspected/suspect/suspicion/suggestive/suggests/suggesting "
    "consistent confirmed/definite"
)
STRUCTURES = _forms(
    "cup rim disc/disk nerve macula/macular fovea retina/retinal cornea/corneal lens iris pupil vitreous choroid "
    "sclera conjunctiva eyelid/lid eye/ocular vessel/vascular artery vein/venous lung/pulmonary lobe/lobar zone "
    "lingula pleura/pleural hilum/hila/hilar heart/cardiac aorta/aortic mediastinum/mediastinal diaphragm trachea "
    "carina bronchus/bronchi/bronchial fissure rib clavicle spine chest/thorax/thoracic abdomen/abdominal "
    "liver/hepatic kidney/renal spleen pancreas stomach oesophagus/esophagus bowel colon bladder brain throat "
    "breast prostate uterus ovary ventricle atrium background"
)
FINDINGS = _forms(
    "glaucoma/glaucomatous cataract drusen notch/notching cupping pallor atrophy haemorrhage/hemorrhage/bleeding "
    "exudate detachment tear degeneration occlusion defect floater flash halo vision blurred double redness itching "
    "pressure acuity ratio opacity/opacities/opacification consolidation/consolidative infiltrate shadow/shadowing "
    "effusion pneumothorax pneumomediastinum pneumonia collapse nodule/nodular mass lesion cavity/cavitation cyst "
    "calcification/calcified scar/scarring fracture hernia oedema glass reticular interstitial alveolar airspace "
    "bronchogram embolism infarct/infarction tumour/tumor cancer metastases infection inflammation covid influenza "
    "sepsis asthma obstructive distress failure stroke diabetes/diabetic hypertension/hypertensive hypotension obesity "
    "fever/febrile/pyrexia afebrile cough breath wheeze crackle sputum pain headache nausea vomiting diarrhoea malaise "
    "fatigue confusion dizziness rash chill smoking/smoker pregnant/pregnancy tube catheter drain pacemaker stent "
    "intubated/intubation extubated/extubation ventilation surgery laser saturation temperature protein procalcitonin "
    "creatinine troponin dimer lymphocyte neutrophil platelet glucose family died/death/deceased admitted discharged"
)
# Most of the findings that no list holds are known by their endings.
FINDING_ENDING = re.compile(
    r"(?!diagnosis|prognosis)\w{2,}(?:itis|osis|asis|oma|emia|penia|pathy|ectomy|otomy|plasty|megaly|algia|opia|"
    r"plegia|pno?ea|cardia|phagia|osmia|oxia|uria|ptysis|edema|thorax|trophy|plasia)"
)
PEOPLE = _forms(
    "mother/mum/mom/maternal father/dad/paternal parent sister brother sibling son daughter child/children husband "
    "wife partner aunt uncle grandmother grandfather grandson granddaughter cousin niece nephew "
    "woman/women/female/lady man/men/male/gentleman girl boy white black asian african caucasian hispanic chinese "
    "japanese korean indian european"
)
UNITS = _forms(
    "mm cm m mmhg mg g kg ng pg mcg ml dl l iu mmol bpm % c f second minute/min hour/h/hr day week/wk month year/yr "
    "dioptre/diopter degree micron pack"
)
NUMBER_WORDS = _forms(
    "0/zero 1/one 2/two 3/three 4/four 5/five 6/six 7/seven 8/eight 9/nine 10/ten 11/eleven 12/twelve 13/thirteen "
    "14/fourteen 15/fifteen 16/sixteen 17/seventeen 18/eighteen 19/nineteen 20/twenty 30/thirty 40/forty 50/fifty "
    "60/sixty 70/seventy 80/eighty 90/ninety 100/hundred half once twice second third fourth fifth sixth seventh "
    "eighth ninth tenth"
)
