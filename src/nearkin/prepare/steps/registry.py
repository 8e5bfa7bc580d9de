"""Steps by name, as the command line and `prepare=` specify them."""

from collections.abc import Callable

from nearkin.checks import parse_option_value
from nearkin.errors import InputError
from nearkin.prepare.steps.base import Step
lazy from nearkin.prepare.steps.coordinates import Coordinates
lazy from nearkin.prepare.steps.correction import Clean
lazy from nearkin.prepare.steps.counting import Neighborhoods, Spectra, Terms
lazy from nearkin.prepare.steps.decomposition import LSA, PCA, SVD
lazy from nearkin.prepare.steps.scalar import Bins, OneHot, Scale
lazy from nearkin.prepare.steps.selection import Select
lazy from nearkin.prepare.steps.series import SAX, Fourier, Wavelets

# The lambdas defer each import until its step is requested.
STEP_FACTORIES: dict[str, Callable[[], Step]] = {
    "minmax": lambda: Scale("minmax"),
    "zscore": lambda: Scale("zscore"),
    "robust": lambda: Scale("robust"),
    "rank": lambda: Scale("rank"),
    "width": lambda: Bins(method="width"),
    "log": lambda: Bins(method="log"),
    "depth": lambda: Bins(method="depth"),
    "counts": lambda: Terms("counts"),
    "tfidf": lambda: Terms("tfidf"),
    "bins": lambda: Bins(),
    "clean": lambda: Clean(),
    "coordinates": lambda: Coordinates(),
    "fourier": lambda: Fourier(),
    "lsa": lambda: LSA(),
    "neighborhoods": lambda: Neighborhoods(),
    "onehot": lambda: OneHot(),
    "pca": lambda: PCA(),
    "sax": lambda: SAX(),
    "scale": lambda: Scale(),
    "select": lambda: Select(),
    "spectra": lambda: Spectra(),
    "svd": lambda: SVD(),
    "terms": lambda: Terms(),
    "wavelets": lambda: Wavelets(),
}
LIST_PARAMETERS = ("on", "rules")  # Their elements are joined by "+".


def resolve_step(step: Step | str) -> Step:
    """Return `step` itself, or the step that the text `name:parameter=value,...` specifies.

    >>> resolve_step("depth:count=4,on=age+pay")
    Bins(count=4, method='depth', on=['age', 'pay'])
    """
    if isinstance(step, Step):
        return step
    if not isinstance(step, str):
        raise InputError(
            f"{step!r} is not a step of nearkin.prepare. Put other transformers in a scikit-learn pipeline."
        )
    name = step.partition(":")[0].strip().lower().replace("-", "")
    if name not in STEP_FACTORIES:
        raise InputError(f"There is no step {step!r}. Choose from {', '.join(STEP_FACTORIES)}.")
    return STEP_FACTORIES[name]().set_params(**parse_step_parameters(step))


def parse_step_parameters(specification: str) -> dict[str, object]:
    """Parse the `parameter=value` pairs that follow the colon in a step's `specification`."""
    parameters: dict[str, object] = {}
    for pair in filter(None, specification.partition(":")[2].split(",")):
        name, separator, text = map(str.strip, pair.partition("="))
        if not separator:
            raise InputError(
                f"A step's settings must be written as in depth:count=4,on=age; got {specification!r}."
            )
        parameters[name] = text.split("+") if name in LIST_PARAMETERS else parse_option_value(text)
    return parameters
