import pickle
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist
from torch.utils.data import DataLoader, random_split

from tsdar.dataprocessing import Batches, Preprocessing
from tsdar.errors import InputError, TooLittleData
from tsdar.model import TSDAR, TSDAREstimator, TSDARLayer
from tsdar.state_repair import repair_states
from tsdar.trained_model import TrainedModel
from tsdar.utils import set_random_seed


def train(data, seed=0, n_epochs=10, **settings):
    """The tutorial's sequence of calls."""
    set_random_seed(seed)
    dataset = Preprocessing(dtype=np.float32).create_dataset(lag_time=1, data=data)
    n_held = len(dataset) // 10
    training, held_out = random_split(dataset, [len(dataset) - n_held, n_held])
    lobe = TSDARLayer([2, 20, 20, 10, 2], n_states=3).to(device=torch.device("cpu"))
    settings = {"beta": 0.01, "pretrain": 4, "learning_rate": 3e-3, "mode": "regularize"} | settings
    estimator = TSDAR(lobe=lobe, device=torch.device("cpu"), feat_dim=2, n_states=3, **settings)
    return estimator.fit(
        DataLoader(training, batch_size=1000, shuffle=True),
        n_epochs=n_epochs,
        validation_loader=DataLoader(held_out, batch_size=len(held_out), shuffle=False),
    )


@pytest.fixture(scope="module")
def data(muller):
    return list(muller[:80])


@pytest.fixture(scope="module")
def trained(data):
    return train(data)


def test_the_tutorials_recipe_separates_and_spreads_the_muller_basins(data, trained):
    assert len(trained.validation_vamp) == len(trained.validation_dis) == 10
    assert len(trained.training_vamp) == len(trained.training_dis) == 10 * 72
    assert 2.88 < trained.validation_vamp[-1] < 3
    assert trained.validation_dis[-1] < -4
    model = trained.fetch_model()
    minima = np.array([(-0.558, 1.442), (-0.05, 0.467), (0.623, 0.028)])
    assert sorted(model.transform(minima, return_type="states")) == [0, 1, 2]
    estimator = TSDAREstimator(model).fit(data)
    embeddings = model.transform(data, return_type="hypersphere_embs")
    expected = 1 - (embeddings[3] @ estimator.state_centers.T).max(axis=1)
    np.testing.assert_allclose(estimator.ood_scores[3], expected, atol=1e-5)


def test_without_dispersion_the_centres_are_uneven(data, trained):
    plain = train(data, beta=0)
    assert plain.validation_vamp[-1] == pytest.approx(trained.validation_vamp[-1], abs=0.02)
    assert plain.validation_dis[-1] > trained.validation_dis[-1] + 2


def test_a_list_gives_a_list_and_an_array_an_array(data, trained):
    model = trained.fetch_model()
    assert [each.shape for each in model.transform(data[:1])] == [(1000, 3)]
    np.testing.assert_allclose(model.transform(torch.from_numpy(data[0])).sum(axis=1), 1, atol=1e-5)
    assert TSDAREstimator(model).fit(np.concatenate(data)).ood_scores.shape == (80_000,)


def test_an_exported_model_scores_as_the_network_does(data, trained):
    estimator = TSDAREstimator(trained.fetch_model()).fit(data)
    model = TrainedModel.from_bytes(estimator.export().to_bytes())
    np.testing.assert_allclose(model.score(data[0]).ood, estimator.ood_scores[0], atol=1e-4)
    np.testing.assert_allclose(model.softmax_outputs(data[0]), estimator.model.transform(data[0]), atol=1e-4)
    assert len(model.pairs) == 2


@pytest.mark.parametrize(("damage", "repair"), [("head", "last layer"), ("encoder", "Markov model")])
def test_outputs_that_are_not_the_states_are_repaired(data, trained, damage, repair):
    lobe, frames = trained.fetch_model().lobe, torch.from_numpy(np.array(data))
    batch = torch.cat([frames[:, :-1].flatten(0, 1), frames[:, 1:].flatten(0, 1)])
    assert repair_states(lobe, batch) is None
    with torch.no_grad():
        if damage == "head":
            lobe.head.weight *= 0.3
            lobe.head.bias[0] += 3
        else:
            lobe.linears()[1].weight.zero_()
    assert len(lobe(batch).argmax(dim=1).unique()) == 1
    assert repair in repair_states(lobe, batch)
    assert (torch.bincount(lobe(batch).argmax(dim=1), minlength=3) > 0.02 * len(batch)).all()


@pytest.mark.parametrize("drop_last", [False, True])
def test_gathered_batches_are_the_loaders_own(data, drop_last):
    dataset = Preprocessing().create_dataset(data[:2], 3)
    loader = DataLoader(random_split(dataset[100:], [0.5, 0.5])[0], batch_size=300, drop_last=drop_last)
    gathered = Batches(loader, torch.zeros(1))
    assert gathered.lag == 3
    for ours, theirs in zip(gathered, loader, strict=True):
        assert torch.equal(ours, torch.cat(theirs))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "RMSprop", "dtype": np.float64},
        {"mode": "trunc", "symmetrized": True, "fast_mode": False},
    ],
)
def test_any_loader_and_any_setting_trains(hopping, settings):
    set_random_seed(0)
    features = hopping(2, 2002).features
    loader = DataLoader(list(pairwise(features)), batch_size=200, shuffle=True)
    estimator = TSDAR(TSDARLayer([2, 16, 2], 2), save_model_interval=2, **settings).fit(loader, 4, loader)
    assert 1.9 < estimator.validation_vamp[-1] <= 2
    assert len(estimator.saved_models) == len(estimator._save_models) == 2


def test_partial_fit_learns_and_a_fetched_model_stays_as_it_was(hopping):
    set_random_seed(0)
    features = torch.tensor(hopping(2, 1000).features, dtype=torch.float32)
    estimator = TSDAR(TSDARLayer([2, 16, 2], 2), learning_rate=0.01).partial_fit(
        (features[:-1], features[1:])
    )
    estimator.lobe(features)
    early = estimator.fetch_model()
    before = early.transform(features)
    for _ in range(100):
        estimator.partial_fit((features[:-1], features[1:]))
    assert estimator.training_vamp[-1] > max(1.9, estimator.training_vamp[0])
    np.testing.assert_array_equal(early.transform(features), before)


def test_a_random_seed_repeats_training(data):
    first, again = (train(data[:5], seed=7, n_epochs=2).training_vamp for _ in range(2))
    np.testing.assert_array_equal(first, again)


def test_pairwise_distances_are_in_condensed_order():
    xyz = np.random.default_rng(0).normal(size=(3, 5, 3))
    np.testing.assert_allclose(
        Preprocessing().transform2pw([xyz])[0], [pdist(frame) for frame in xyz], rtol=1e-5
    )


def test_settings_that_cannot_work_say_why(data):
    lobe, dataset = TSDARLayer([2, 8, 2], 3), Preprocessing().create_dataset(data[0], 1)
    for settings, cause in [
        ({"n_states": 4}, "built with 3"),
        ({"mode": "x"}, "mode"),
        ({"optimizer": "x"}, "Adam"),
    ]:
        with pytest.raises(InputError, match=cause):
            TSDAR(lobe, **settings)
    with pytest.raises(InputError, match="starts with 5"):
        TSDAR(TSDARLayer([5, 2], 2)).fit(DataLoader(dataset, 100))
    with pytest.raises(TooLittleData, match="batch_size"):
        TSDAR(lobe, pretrain=1).fit(DataLoader(dataset))
    with pytest.raises(InputError, match="NaN"):
        TSDAR(lobe).partial_fit((torch.full((50, 2), torch.nan), torch.zeros(50, 2)))
    with pytest.raises(InputError, match="return_type"):
        TSDAR(lobe).fetch_model().transform(data, "logits")


def test_loaders_that_cannot_work_say_why(data):
    def loader(features):
        return DataLoader(Preprocessing().create_dataset(features, 1), 500)

    good, estimator = loader(data[0]), TSDAR(TSDARLayer([2, 8, 2], 2), pretrain=9)
    with pytest.raises(InputError, match="only once"):
        estimator.fit(iter(good))
    with pytest.raises(InputError, match="has 1 features"):
        estimator.fit(good, 1, loader(data[0][:, :1]))
    with pytest.raises(InputError, match="no batch"):
        estimator.fit(good, 1, DataLoader(good.dataset[:0], 500))


def test_a_pickled_trainer_trains_on_as_the_original_does(data):
    loader = DataLoader(Preprocessing().create_dataset(data[:5], 1), 500)
    original = TSDAR(TSDARLayer([2, 8, 2], 2), pretrain=9).fit(loader)
    copy = pickle.loads(pickle.dumps(original))
    np.testing.assert_array_equal(copy.fit(loader).training_vamp, original.fit(loader).training_vamp)
