import numpy as np
import pytest

from imrd_device.core.errors import InputError
from imrd_device.waterfat import EchoImages, Options, separate
from imrd_device.waterfat.mdwf.inference import SHIPPED_NETWORK, load_network
from imrd_device.waterfat.phantoms import PAPER_TE_S, random_abdomen

MDWF = Options(method="mdwf")


def test_the_shipped_network_measures_unseen_livers():
    rng, errors = np.random.default_rng(99), []
    for _ in range(5):
        phantom = random_abdomen(rng, 130)
        maps = separate(EchoImages(phantom.echoes(rng, 50), PAPER_TE_S, 1.5, "as-stored"), MDWF)
        liver = phantom.regions > 0
        errors.append(np.mean(maps.pdff[liver, 0] - 100 * phantom.fat[liver] / (phantom.water + phantom.fat)[liver]))
    assert np.abs(errors).max() < 3
    assert SHIPPED_NETWORK.stat().st_size < 10e6


@pytest.mark.parametrize(("delay_s", "field_t", "temperature_c"), [(3e-4, 1.5, 37), (0, 3.0, 37), (0, 1.5, 20)])
def test_the_network_refuses_other_protocols(vial_scan, delay_s, field_t, temperature_c):
    scan = vial_scan(PAPER_TE_S + delay_s, field_t).scan()
    with pytest.raises(InputError, match=r"knows echo times 1\.3, 3\.4, 5\.5 ms at 1\.5 T"):
        separate(scan, Options(method="mdwf", temperature_c=temperature_c))


def test_newer_and_damaged_networks_are_refused(tmp_path):
    content = SHIPPED_NETWORK.read_bytes()
    (tmp_path / "newer.onnx").write_bytes(content.replace(b'"format_version":1', b'"format_version":2'))
    (tmp_path / "cut.onnx").write_bytes(content[:1000])
    for name, message in (("newer.onnx", "upgrade"), ("cut.onnx", "damaged")):
        with pytest.raises(InputError, match=message):
            load_network(tmp_path / name)


@pytest.mark.parametrize(("width", "multi_decoder", "millions"), [(72, True, 71.9), (8, False, 0.49)])
def test_a_training_step_at_the_papers_width_and_of_the_baseline(width, multi_decoder, millions):
    torch = pytest.importorskip("torch")
    from imrd_device.waterfat.mdwf.network import WaterFatNet

    torch.manual_seed(0)
    network, echoes = WaterFatNet(3, width, multi_decoder), torch.randn(2, 6, 16, 32)
    assert sum(weights.numel() for weights in network.parameters()) / 1e6 == pytest.approx(millions, rel=0.01)
    loss = network(echoes).abs().mean()
    loss.backward()
    torch.optim.SGD(network.parameters(), 1e-3).step()
    assert network(echoes).abs().mean() < loss


def test_training_on_scans_gives_a_network_for_their_protocol(imrd, tmp_path, vial_scan):
    torch = pytest.importorskip("torch")
    case, model = vial_scan(1.2e-3 + 1e-3 * np.arange(6), 3.0, bath=True), tmp_path / "site.onnx"
    command = ("waterfat-train", case.save(tmp_path / "scan.npz"))
    torch.set_num_threads(1)
    assert imrd(*command, "-o", model, "--width", 2, "--steps", 4)[0] == 0
    assert load_network(model).card.te_s == pytest.approx([1.2e-3, 2.2e-3, 3.2e-3])
    assert separate(case.scan(), Options(method="mdwf", model=model)).pdff.shape == (96, 32, 1)
    status, _, error = imrd(*command, vial_scan().save(tmp_path / "other.npz"), "-o", tmp_path / "mixed.onnx")
    assert (status, "other.npz has echo times" in error) == (2, True)


def test_labels_are_the_six_echo_solution(tmp_path, vial_scan):
    from imrd_device.waterfat.mdwf.examples import example, labelled_examples

    case = vial_scan(snr=1000, bath=True)
    (labelled,), _ = labelled_examples([case.save(tmp_path / "scan.npz")], Options())
    truth = case.phantom
    expected = example(
        case.images[..., :3], case.te_s, np.array([truth.water, truth.fat, truth.r2star_per_s, truth.field_hz])
    )
    np.testing.assert_allclose(labelled[:, truth.regions > 0], expected[:, truth.regions > 0], atol=0.03)
