import pytest

from napari_mshan import open_slide
from napari_mshan.spectra.domain import SlideStatistics
from napari_mshan.spectra.domain_checks import first_failure, fit_checks

KNOWN = SlideStatistics(distances=[10.0] * 4, spreads=[1.0] * 4, saturated=[0.0] * 4, offset=2.0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"distances": [19.0] * 4, "offset": 5.9, "spreads": [0.3, 0, 0, 0]}, None),
        ({"offset": 6.1}, "spectra of this slide are unlike"),
        ({"distances": [10, 21, 10, 10]}, "spectra in field02 are unlike"),
        ({"spreads": [0.2] * 4}, "blank glass"),
        ({"saturated": [0, 0, 0.06, 0]}, "in field03: up to 6%"),
    ],
)
def test_each_limit_refuses_on_its_own(normal, change, cause):
    slide = open_slide(normal)
    reasons = first_failure(fit_checks([slide], [KNOWN]), slide, KNOWN._replace(**change))
    assert [cause in reason for reason in reasons] == [True] * bool(cause)
