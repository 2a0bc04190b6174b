import numpy as np
import pytest
import torch
import wfdb

from fedwarden.tasks.catalogue import load_task
from fedwarden.tasks.ecg.beats import find_beats
from fedwarden.tasks.ecg.record import open_record, read_strips


@pytest.mark.parametrize("name", ["100", "107", "119", "221"], ids=["sinus", "paced", "bigeminy", "AF"])
def test_the_beats_are_those_that_the_cardiologists_marked(real_data, name):
    header = real_data / "mitdb" / f"{name}.hea"
    strips = torch.from_numpy(next(read_strips(open_record(header), 100))[:60]).float()
    beats = find_beats(strips[:, None])
    found = (beats.seconds + 10 * torch.arange(60)[:, None])[beats.real].numpy()
    labels = wfdb.read_annotations(header.with_suffix(".atr"), stop=600 * 360)
    marked = labels.sample[np.isin(labels.symbol, list("NAV/"))] / 360
    near = abs(found[:, None] - marked) < 0.15
    assert min(near.any(0).mean(), near.any(1).mean()) > 0.98


@pytest.mark.parametrize(("name", "shape"), [("ecg", (1000,)), ("ecg12", (12, 1000))])
def test_any_signal_gets_a_finite_answer_that_its_batch_does_not_sway(name, shape):
    torch.manual_seed(0)
    model = load_task(name).model().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    spike, slow = torch.zeros(shape), torch.zeros(shape)
    spike[..., 0], slow[..., 50::130] = 10, 1
    odd = torch.stack([torch.zeros(shape), spike, slow, 10 * torch.randn(shape), torch.ones(shape)])
    together = model(odd)
    assert together.isfinite().all()
    torch.testing.assert_close(model(slow[None])[0], together[2], atol=1e-3, rtol=0)


def test_a_lead_worn_the_other_way_round_reads_the_same(real_data):
    strips = torch.from_numpy(next(read_strips(open_record(real_data / "mitdb/119.hea"), 100))[:8]).float()
    model = load_task("ecg").model().eval()
    torch.testing.assert_close(model(-strips), model(strips), atol=1e-4, rtol=0)
