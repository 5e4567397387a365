import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from lanseg.config.schema import LossTerm
from lanseg.models.losses import Loss, class_weights
from tests.models import samples
from tests.models.samples import CLASS_PIXELS, CLASSES, LOSS_NAMES

every_loss = pytest.mark.parametrize("name", LOSS_NAMES)
WEIGHTS = [0.5, 2.0, 1.0, 3.0]


def evaluate(terms, logits, target, parts=(slice(None),), progress=0.0):
    """The loss and its gradient, summed over the batch's parts as the trainer does."""
    loss = Loss(terms, CLASS_PIXELS)
    logits, target = paddle.to_tensor(logits, stop_gradient=False), paddle.to_tensor(target)
    totals = sum(loss.counts(target[part]) for part in parts)
    value = sum(loss(logits[part], target[part], totals, progress) for part in parts)
    value.backward()
    assert value.shape == [] and value.dtype == paddle.float32
    return value.item(), logits.grad.numpy()


def lovasz_extension(errors, truth):
    """From the definition: the Jaccard loss of each growing set of mistakes, weighted by the errors in order."""
    wrong = np.zeros_like(truth)
    total = before = 0.0
    for index in np.argsort(-errors):
        wrong[index] = True
        now = wrong.sum() / (truth | wrong).sum()
        total, before = total + errors[index] * (now - before), now
    return total


def reference(term, logits, masks):
    """The textbook losses on hard labels: one (loss, weight) pair for each thing that is averaged."""
    weights = np.array(term.class_weights or [1.0] * CLASSES)
    pairs = []
    for scores, mask in zip(logits.astype(np.float64), masks, strict=True):
        scores, labels = scores[:, mask != 255].T, mask[mask != 255]
        chances, truths = softmax(scores, axis=1), np.eye(CLASSES, dtype=bool)[labels]
        right = chances[truths]
        if term.name in ("cross_entropy", "focal"):
            gamma = term.gamma if term.name == "focal" else 0
            pairs += zip(-((1 - right) ** gamma) * np.log(right), weights[labels], strict=True)
        elif term.name == "bce":
            losses = -np.log(np.where(truths, expit(scores), 1 - expit(scores)))
            pairs += zip(losses.ravel(), np.tile(weights, len(labels)), strict=True)
        elif term.name == "ohem":
            quota = term.keep * len(labels)
            hardest = np.sort(-np.log(right) * weights[labels])[::-1]
            pairs += [(loss, min(quota - rank, 1)) for rank, loss in enumerate(hardest) if rank < quota]
        else:
            pairs += [(region_loss(term, chances[:, c], truths[:, c]), weights[c]) for c in set(labels) - {0}]
    losses, shares = np.array(pairs).T
    return term.weight * np.average(losses, weights=shares)


def region_loss(term, probability, truth):
    hits = probability[truth].sum()
    if term.name == "dice":
        return 1 - (2 * hits + 2) / (probability.sum() + truth.sum() + 2)
    if term.name == "tversky":
        return 1 - (hits + 1) / (
            hits + term.alpha * probability[~truth].sum() + term.beta * (1 - probability[truth]).sum() + 1
        )
    return lovasz_extension(np.abs(truth - probability), truth)


@pytest.mark.core
@every_loss
@pytest.mark.parametrize("options", [{}, {"class_weights": WEIGHTS, "weight": 0.3, "gamma": 0.5, "keep": 0.37}])
def test_value_and_slope_match_numpy(name, options):
    term = LossTerm(name=name, **options)
    logits, masks = samples.logits(3, 7, 9), samples.fine_labels(3, 7, 9, detail=1)
    value, gradient = evaluate([term], logits, samples.coverage(masks, detail=1))
    assert value == pytest.approx(reference(term, logits, masks), rel=1e-5)
    nudge = 1e-6 * samples.logits(3, 7, 9, seed=1).astype(np.float64)
    rise = reference(term, logits + nudge, masks) - reference(term, logits - nudge, masks)
    assert (gradient * 2 * nudge).sum() == pytest.approx(rise, rel=2e-3)


@pytest.mark.parametrize("name", ["cross_entropy", "bce", "focal", "lovasz"])
def test_coverage_gives_the_loss_of_the_finer_labels(name):
    term = LossTerm(name=name, class_weights=WEIGHTS)
    logits, masks = samples.logits(3, 5, 6), samples.fine_labels(3, 5, 6)
    expected = reference(term, logits.repeat(2, axis=2).repeat(2, axis=3), masks)
    assert evaluate([term], logits, samples.coverage(masks))[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["dice", "tversky"])
def test_overlap_is_perfect_when_the_prediction_is_the_coverage(name):
    target = samples.coverage(samples.fine_labels(2, 6, 6) % 255)
    assert evaluate([LossTerm(name=name)], np.log(target + 1e-9), target)[0] == pytest.approx(0, abs=1e-5)


@every_loss
@given(cuts=st.sets(st.integers(1, 4), min_size=1), seed=st.integers(0, 99))
def test_any_split_of_a_batch_adds_up_to_the_whole(name, cuts, seed):
    terms = [LossTerm(name=name, class_weights="auto")]
    logits, target = samples.logits(5, 4, 6, seed), samples.targets(5, 4, 6, seed)
    target[seed % 5] = 0
    edges = [0, *sorted(cuts), 5]
    value, gradient = evaluate(terms, logits, target, list(map(slice, edges, edges[1:])))
    whole_value, whole_gradient = evaluate(terms, logits, target)
    assert value == pytest.approx(whole_value, rel=1e-5)
    np.testing.assert_allclose(gradient, whole_gradient, rtol=1e-6, atol=1e-7)  # A few float32 steps.


@pytest.mark.core
@every_loss
def test_a_batch_that_is_all_ignored_teaches_nothing(name):
    value, gradient = evaluate([LossTerm(name=name)], samples.logits(2, 5, 7), np.zeros((2, CLASSES, 5, 7), np.float32))
    assert value == 0
    assert not gradient.any()


@every_loss
@pytest.mark.parametrize("lanes", [False, True])
@pytest.mark.parametrize("confidence", [1, 1e4])
def test_finite_with_no_lanes_saturated_logits_and_coverage_rounded_up(name, lanes, confidence):
    target = samples.coverage(samples.fine_labels(2, 5, 7) % 255 * lanes) * 1.01
    term = LossTerm(name=name, gamma=0.5, keep=1)
    value, gradient = evaluate([term], samples.logits(2, 5, 7) * confidence, target)
    assert 0 <= value < np.inf
    assert np.isfinite(gradient).all()


@every_loss
def test_ignored_pixels_get_no_gradient(name):
    masks = samples.fine_labels(3, 7, 9, detail=1)
    _, gradient = evaluate([LossTerm(name=name)], samples.logits(3, 7, 9), samples.coverage(masks, detail=1))
    sizes = np.abs(gradient).max(axis=1)
    assert sizes[masks == 255].max() < 1e-6 * sizes.max()


def test_dice_looks_only_at_the_lane_classes_that_an_image_has():
    masks = np.zeros((1, 40, 40), int)
    masks[:, :10] = 2
    all_background = np.zeros((1, CLASSES, 40, 40), np.float32)
    all_background[:, 0] = 30
    assert evaluate([LossTerm(name="dice")], all_background, samples.coverage(masks, detail=1))[0] > 0.99


def test_terms_add_up_and_a_late_one_waits_for_its_start():
    first, late = LossTerm(name="focal", weight=2), LossTerm(name="dice", start=0.25)
    batch = samples.logits(2, 5, 7), samples.targets(2, 5, 7)
    alone = [evaluate([term], *batch, progress=1)[0] for term in (first, late)]
    assert evaluate([first, late], *batch, progress=0.24)[0] == pytest.approx(alone[0])
    assert evaluate([first, late], *batch, progress=0.25)[0] == pytest.approx(sum(alone))


def test_half_precision_logits_are_summed_in_full_precision():
    terms = [LossTerm(name="cross_entropy"), LossTerm(name="dice")]
    logits, target = samples.logits(1, 256, 256).astype(np.float16), samples.targets(1, 256, 256)
    loss, target = Loss(terms, CLASS_PIXELS), paddle.to_tensor(target)
    half, full = (loss(paddle.to_tensor(logits.astype(kind)), target, loss.counts(target), 0) for kind in "ef")
    assert half.item() == full.item() < np.inf


def test_automatic_weights_favour_rare_classes_within_bounds():
    weights = class_weights(LossTerm(name="focal", class_weights="auto"), CLASS_PIXELS)
    assert weights[0] == 1
    assert weights[1] == pytest.approx(np.log(1.92) / np.log(1.09))
    assert weights[1] < weights[2] < weights[3] < 36
