"""Each kind of predictor for a numeric target gives the same answers once it is shipped."""

from runpy import run_path

import pandas as pd
import pytest

from tests.data.samples import houses
from tests.support import fewer, options

HOUSES = houses(200)
# These are made of parts that another one here, or their namesake for classes, ships too.
_SHIPPED_ELSEWHERE = {"gaussian", "knn", "mahalanobis", "natpn_paper", "swag"}
_IN_A_BLEND = {"bag", "blend_networks", "forest", "gp", "table_network"}
_PICKLED = {"sklearn"}
METHODS = sorted({*options("method", "regression")} - _SHIPPED_ELSEWHERE - _IN_A_BLEND - _PICKLED)


@pytest.mark.usefixtures("shared_onnx_registry", "simple_unfamiliarity")
@pytest.mark.parametrize("method", METHODS)
def test_every_kind_of_predictor_ships(evaluated, method, tmp_path):
    small = ("trainer=smoke", "backbone.width=8", "backbone.depth=1")
    small += ("dataset.encode_numbers=false", *fewer(f"method={method}", "dataset=sine"))
    model = evaluated(f"method={method}", *small, data=HOUSES, target="price").model
    predict = run_path(model.ship(tmp_path / "shipped") / "predict.py")["predict"]
    answers = pd.DataFrame(predict(HOUSES[:9].to_dict("records")))
    expected = model.predict(HOUSES[:9]).to_frame()
    pd.testing.assert_frame_equal(answers, expected, rtol=1e-3, atol=1e-3, check_dtype=False)
