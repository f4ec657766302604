"""A mistyped name is answered with the nearest that the model has."""

import numpy as np
import pytest

import abele

X, Y = np.ones((2, 4), np.float32), np.zeros(2, np.int64)


def new_model():
    model = abele.Model()
    model.add_input("features", np.float32, ["N", 4])
    model.add_weight("encoder.dense.weight", np.ones((4, 4), np.float32))
    model.add_weight("classifier.weight", np.ones((4, 3), np.float32))
    model.add_node("MatMul", ["features", "encoder.dense.weight"], "hidden")
    model.add_node("MatMul", ["hidden", "classifier.weight"], "logits")
    model.add_output("logits")
    return model


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda m, s: m.infer("hiden"), "hidden"),
        (lambda m, s: m.cut("Hidden"), "hidden"),
        (lambda m, s: m.freeze("classifer.weight"), "classifier.weight"),
        (lambda m, s: m.freeze("classifier"), "classifier.weight"),
        (lambda m, s: m.freeze("encodr.*"), "encoder.*"),
        (lambda m, s: m.train("*.wieght"), "*.weight"),
        (lambda m, s: m.untie("*dnese*"), "*dense*"),
        (lambda m, s: abele.Session(m, "logit"), "logits"),
        (lambda m, s: abele.Session(m, "cross_entropy"), "cross-entropy"),
        (lambda m, s: abele.Session(m, "MSE"), "mse"),
        (
            lambda m, s: abele.Session(m, "mse", groups=[(["classifier.w"], abele.SGD())]),
            "classifier.weight",
        ),
        (lambda m, s: s.run({"feature": X}), "features"),
        (lambda m, s: s.watch("hidden_"), "hidden"),
        (lambda m, s: s.watch("UpdatedVar___classifer.weight"), "classifier.weight"),
        (lambda m, s: s.read("logist"), "logits"),
        (lambda m, s: s.write("classifier_weight", X), "classifier.weight"),
        (lambda m, s: s.gradients(X, ["faetures"]), "features"),
        (lambda m, s: s.gradients(X, ["features"], {"logit": X}), "logits"),
        (lambda m, s: s.score({"features": X, "labels": Y}, "label"), "labels"),
    ],
)
def test_the_nearest_name_is_suggested(call, meant):
    with pytest.raises(abele.InvalidError) as caught:
        call(new_model(), abele.Session(new_model(), "cross-entropy"))
    assert str(caught.value).endswith(f"; did you mean '{meant}'?")


@pytest.mark.parametrize(
    "name",
    [
        "UpdatedVars___classifier.weight",
        "UpdatedVar___hidden",
        "Accl1___classifier",
        "learningRat___default___FLOAT",
        "learningRate___default___REAL",
        "learningRate___specific___hidden",
        "lossScaling_REAL",
    ],
)
def test_watching_refuses_what_no_update_has(name):
    session = abele.Session(new_model(), "cross-entropy")
    with pytest.raises(abele.InvalidError, match=name):
        session.watch(name)
