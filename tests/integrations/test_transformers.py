import pickle
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    EvalPrediction,
)

import xpmetrics as xm
from tests.integrations.support import (
    OFFSET,
    make_data,
    mean_powered_error,
    one_shot,
    run_example,
    run_ranks,
)
from tests.integrations.transformers_model import Stepwise, make_trainer
from xpmetrics.integrations.transformers import ComputeMetrics

each_way_to_evaluate = pytest.mark.parametrize(
    "way", [{}, {"batch_eval_metrics": True}, {"eval_do_concat_batches": False}], ids=str
)


@each_way_to_evaluate
def test_each_evaluation_of_a_bert_regressor(way, tmp_path):
    torch.manual_seed(0)
    x = torch.randint(1, 10, (103, 4)).sort(0).values
    y = OFFSET + x.float().mean(1) - 5
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = BertConfig(vocab_size=10, num_attention_heads=1, num_labels=1, **sizes)
    model = BertForSequenceClassification(config)
    torch.nn.init.constant_(model.classifier.bias, OFFSET)
    rows = [{"input_ids": tokens, "labels": label} for tokens, label in zip(x, y, strict=True)]
    metrics = {
        "r2": xm.r2_score,
        "median": xm.median_absolute_error,
        "own": partial(mean_powered_error, power=1.5),
    }
    each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "metric_for_best_model": "r2"}
    trainer = make_trainer(model, rows, ComputeMetrics(metrics), tmp_path, **each_epoch, **way)
    trainer.train()

    logs = [entry for entry in trainer.state.log_history if "eval_r2" in entry]
    y_pred = model.eval()(x).logits
    for key, metric in metrics.items():
        assert logs[-1][f"eval_{key}"] == one_shot(metric, y, y_pred)
    assert len(logs) == 3
    assert trainer.state.best_metric == max(entry["eval_r2"] for entry in logs)
    assert trainer.predict(rows).metrics["test_r2"] == one_shot(xm.r2_score, y, y_pred)


@each_way_to_evaluate
def test_sequences_padded_by_the_collator_and_the_trainer(way, tmp_path):
    lengths = [1 + i // 7 for i in range(40)]
    x, y, _ = map(torch.from_numpy, make_data(rows=sum(lengths)))
    rows = [{"x": a, "labels": b} for a, b in zip(x.split(lengths), y.split(lengths), strict=True)]

    def collate(rows):
        return {
            key: pad_sequence([row[key] for row in rows], batch_first=True, padding_value=-100)
            for key in rows[0]
        }

    model = Stepwise(3, 1)
    padded = ComputeMetrics(["r2_score"], padded=True, axis=None)
    trainer = make_trainer(model, rows, padded, tmp_path, collate, **way)
    trainer.train()
    assert trainer.evaluate()["eval_r2_score"] == one_shot(xm.r2_score, y, model(x, y)["logits"])

    trainer.compute_metrics = ComputeMetrics(["r2_score"], axis=None)
    with pytest.raises(ValueError, match=r"hold -100.*padded=True.*padded=False"):
        trainer.evaluate()


def test_the_trainers_own_padding_is_never_scored(tmp_path):
    x, y, _ = map(torch.from_numpy, make_data(rows=32 * 2 + 8 * 3))
    y[0], lengths = -100, [2] * 32 + [3] * 8
    rows = [{"x": a, "labels": b} for a, b in zip(x.split(lengths), y.split(lengths), strict=True)]
    model, compute = Stepwise(3, 1), ComputeMetrics(["r2_score"], padded=False, axis=None)
    with pytest.raises(ValueError, match=r"both end in -100.*eval_do_concat_batches=False"):
        make_trainer(model, rows, compute, tmp_path).evaluate()
    scores = make_trainer(model, rows, compute, tmp_path, eval_do_concat_batches=False).evaluate()
    assert scores["eval_r2_score"] == one_shot(xm.r2_score, y, model(x, y)["logits"])


@pytest.mark.parametrize("then_batched", [True, False])
@pytest.mark.parametrize("failure", [MemoryError, KeyboardInterrupt])
def test_an_evaluation_that_failed_in_the_model_is_forgotten(failure, then_batched, tmp_path):
    x, y, _ = map(torch.from_numpy, make_data())
    rows = [{"x": features, "labels": label} for features, label in zip(x, y, strict=True)]
    model, compute = Stepwise(3, 1), ComputeMetrics(["r2_score"])
    trainer = make_trainer(model, rows, compute, tmp_path, batch_eval_metrics=True)

    def fail_on_the_last_batch(module, _, outputs):
        if len(outputs["logits"]) < 32:
            raise failure

    with model.register_forward_hook(fail_on_the_last_batch), pytest.raises(failure):
        trainer.evaluate()
    trainer.args.batch_eval_metrics = then_batched
    expected = one_shot(xm.r2_score, y[30:], model(x, y)["logits"][30:])
    assert trainer.evaluate(rows[30:])["eval_r2_score"] == expected


def test_two_ranks_count_each_row_once(tmp_path):
    run_ranks("transformers_ranks", tmp_path)


def test_a_target_of_minus_100_is_scored_when_said_to_be_one():
    y, y_pred = np.array([-100.0, -98, -97]), np.array([-90.0, -98, -96])
    scores = ComputeMetrics(["r2_score"], padded=False)(EvalPrediction(y_pred, y))
    assert scores == {"r2_score": one_shot(xm.r2_score, y, y_pred)}


def test_scores_of_several_numbers_become_floats():
    _, y, noise = make_data(outputs=(2,))
    y_pred = y + noise[:, None]
    y[0, 0] = np.nan
    metrics = iter([xm.r2_score, xm.sum_of_squares])
    compute = ComputeMetrics(metrics, multioutput="raw_values", nan_policy="omit")
    scores = pickle.loads(pickle.dumps(compute))(EvalPrediction(y_pred, y))
    assert {type(score) for score in scores.values()} == {float}
    assert scores["r2_score_0"] == one_shot(xm.r2_score, y[1:, 0], y_pred[1:, 0])
    residual = one_shot(lambda y, p: ((y - p) ** 2).sum(), y[:, 1], y_pred[:, 1])
    assert scores["sum_of_squares_residual_1"] == residual


def test_each_row_is_scored_by_itself_in_batches_too():
    _, y, noise = make_data(rows=8, outputs=(5,))
    y_pred = y + noise[:, None]
    compute = ComputeMetrics(["r2_score"], axis=1)
    compute(EvalPrediction(y_pred[:4], y[:4]), compute_result=False)
    found = compute(EvalPrediction(y_pred[4:], y[4:]))
    assert found == {"r2_score": one_shot(xm.r2_score, y, y_pred, axis=1)}


def test_a_failed_evaluation_does_not_leak_into_the_next():
    _, y, noise = make_data()
    compute = ComputeMetrics(["r2_score"])
    assert compute(EvalPrediction(-y, y), compute_result=False) == {}
    with pytest.raises(ValueError, match="never broadcast"):
        compute(EvalPrediction(y[1:], y), compute_result=False)
    assert compute(EvalPrediction(y + noise, y))["r2_score"] == one_shot(xm.r2_score, y, y + noise)


def test_bad_use_is_refused():
    y = np.arange(3.0)
    with pytest.raises(TypeError, match="Put it in a list"):
        ComputeMetrics(xm.r2_score)
    with pytest.raises(TypeError, match="padded must be True, False or None"):
        ComputeMetrics([xm.r2_score], padded=-100)
    with pytest.raises(TypeError, match="std is needed, but the Trainer has no way"):
        ComputeMetrics([xm.crps_gaussian])
    with pytest.raises(TypeError, match="preprocess_logits_for_metrics"):
        ComputeMetrics([xm.r2_score])(EvalPrediction((y, y), y))
    with pytest.raises(TypeError, match="label_names"):
        ComputeMetrics([xm.r2_score])(EvalPrediction(y, (y, y)))


@pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")
def test_the_example():
    example = run_example("transformers_trainer")
    x, y = example["x"][400:], example["y"][400:]
    assert example["score"] == one_shot(xm.r2_score, y, example["model"].cpu().eval()(x).logits)


@pytest.mark.parametrize("names", [None, ["u", "v"]])
def test_named_outputs_and_a_last_batch_that_the_model_squeezed(names):
    y = torch.tensor([[0.0, 0], [0, 0], [0, 0]]) if names else torch.zeros(3)
    y_pred = torch.tensor([[1.0, 2], [1, 2], [4, 5]]) if names else torch.tensor([1.0, 1, 4])
    compute_metrics = ComputeMetrics(["mae"], output_names=names)
    compute_metrics(EvalPrediction(y_pred[:2], y[:2]), compute_result=False)
    found = compute_metrics(EvalPrediction(y_pred[2:].squeeze(), y[2:]))
    assert found == ({"mae_u": 2, "mae_v": 3} if names else {"mae": 2})
