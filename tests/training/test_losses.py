import cv2
import jax
import numpy as np
import ot
import pytest
from scipy.stats import norm
from skimage.metrics import structural_similarity
from skimage.transform import downscale_local_mean

from dn50_jax import UserError, add_noise
from dn50_jax.recipe import Loss
from dn50_jax.training import losses
from dn50_jax.training.losses import perceptual, transport
from tests.helpers import photo
from tests.parity.cases import read_case

CLEAN = np.stack([photo(24, 30), photo(24, 30, top=120)]) / np.float32(255)
NOISY = add_noise(CLEAN, 30)


def measure(loss, output, target, classifiers=None):
    return jax.jit(losses.measure, static_argnums=0)(loss, output, target, classifiers or {})


def test_the_wavelet_loss_matches_its_authors():
    _, tensors = read_case("swt_loss")
    value = measure(Loss("wavelet"), tensors["input"], tensors["target"])
    assert value == pytest.approx(tensors["output"][0], rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "expected"),
    # A flat error is all in the low-pass band, at 219 steps of luma to 1.
    [
        ("l1", 0.055),
        ("l2", 0.00505),
        ("psnr", -30),
        ("wavelet", 0.05 * 219 * 0.055),
        ("smooth_l1", 0.00505 / 2),
        ("charbonnier", (0.010001**0.5 + 0.000101**0.5) / 2),
        ("batch_psnr", 40 + 10 * np.log10(0.00505)),
        ("brightness", 0.055),
        ("luma_chroma", 0.00505),
        # The outputs differ, and keeping them apart has an entropy of log 2.
        ("sinkhorn", 0.00505 / 2 - 0.0025 * np.log(2) / 2 / 192),
    ],
)
def test_closed_forms(kind, expected):
    target = np.zeros((2, 8, 8, 3), np.float32)
    output = target + np.array([0.1, -0.01], np.float32)[:, None, None, None]
    assert measure(Loss(kind), output, target) == pytest.approx(expected, rel=1e-4)


def test_the_ssim_loss_is_one_less_scikit_images_score():
    clean = photo(24, 30) / np.float32(255)
    noisy = add_noise(clean, 30)
    settings = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    expected = 1 - structural_similarity(noisy, clean, channel_axis=-1, **settings)
    assert measure(Loss("ssim"), noisy[None], clean[None]) == pytest.approx(expected, abs=1e-5)


def each_image(function, images):
    return np.stack([function(image) for image in images])


def sobel(images):
    options = {"ddepth": cv2.CV_32F, "borderType": cv2.BORDER_CONSTANT}
    return [
        each_image(lambda x, dx=dx: cv2.Sobel(x, dx=dx, dy=1 - dx, **options), images)
        for dx in (0, 1)
    ]


def test_the_edge_losses_match_opencv():
    def detail(images):
        return images - each_image(lambda x: cv2.GaussianBlur(x, (5, 5), 1), images)

    down, across = np.abs(np.subtract(sobel(NOISY), sobel(CLEAN)))
    expected = {
        "sobel": np.mean([down[:, 1:-1, 1:-1], across[:, 1:-1, 1:-1]]),
        "gradient_weighted": ((1 + 4 * down) * (1 + 4 * across) * np.abs(NOISY - CLEAN)).mean(),
        "high_frequency": np.abs(detail(NOISY) - detail(CLEAN)).mean(),
    }
    for kind, value in expected.items():
        assert measure(Loss(kind), NOISY, CLEAN) == pytest.approx(value, rel=1e-4), kind


def test_luma_and_chroma_match_opencv():
    first, second = (
        each_image(lambda x: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY), images)[..., None]
        for images in (NOISY, CLEAN)
    )
    expected = np.square(first - second).mean() + np.square(NOISY - first - CLEAN + second).mean()
    assert measure(Loss("luma_chroma"), NOISY, CLEAN) == pytest.approx(expected, rel=1e-4)


def test_the_histogram_loss_matches_scipys_densities():
    first, second = (
        norm.pdf(np.linspace(0, 1, 256), x[..., None], 0.01).sum(0) for x in (NOISY, CLEAN)
    )
    expected = np.abs(first / first.sum() - second / second.sum()).mean()
    assert measure(Loss("histogram"), NOISY, CLEAN) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("side", "scales"), [(176, 5), (48, 3)])
def test_ms_ssim_matches_scikit_images_scales(side, scales):
    clean = photo(side, side)[..., 1] / np.float32(255)
    pair, expected = (add_noise(clean, 30), clean), 1
    value = measure(Loss("ms_ssim"), *(image[None, ..., None] for image in pair))
    weights = np.array([0.0448, 0.2856, 0.3001, 0.2363, 0.1333][:scales])
    for scale, weight in enumerate(weights / weights.sum(), 1):
        # A huge K1 makes the luminance term 1, as it is at every scale but the last.
        settings = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
        expected *= (
            structural_similarity(*pair, K1=0.01 if scale == scales else 1e3, **settings) ** weight
        )
        pair = [downscale_local_mean(image, 2) for image in pair]
    assert value == pytest.approx(1 - expected, abs=1e-4)


@pytest.mark.parametrize("spread", [0.03, 0.1, 1])
def test_sinkhorn_matches_pot(spread):
    first, second = spread * np.random.default_rng(0).normal(size=(2, 5, 2, 2, 3))

    def entropic(a, b):
        cost, heat, shares = (
            ot.dist(a.reshape(5, -1), b.reshape(5, -1)) / 2,
            0.0025,
            np.full(5, 0.2),
        )
        plan = ot.sinkhorn(shares, shares, cost, heat, "sinkhorn_log", numItermax=5000, warn=False)
        return (plan * (cost + heat * np.log(25 * plan + 1e-300))).sum()

    expected = entropic(first, second) - (entropic(first, first) + entropic(second, second)) / 2
    assert jax.jit(transport.sinkhorn_divergence)(first, second) == pytest.approx(
        expected, rel=2e-3
    )


def test_sinkhorn_pulls_each_output_to_its_own_target():
    gradient = jax.jit(jax.grad(transport.sinkhorn_divergence))(NOISY, CLEAN[::-1])
    np.testing.assert_allclose(gradient, (NOISY - CLEAN) / 2, atol=1e-4)


def test_the_perceptual_loss_matches_pytorch():
    try:
        classifier = perceptual.load_classifier("vgg16")
    except UserError as error:
        pytest.skip(str(error))
    _, tensors = read_case("vgg16_loss")
    # The two networks are alike this far, and differ in how images are scaled for them.
    for kind in ("vgg16", "vgg19"):
        value = measure(Loss(kind), tensors["input"], tensors["target"], {kind: classifier})
        assert value == pytest.approx(tensors[f"output.{kind}"][0], rel=1e-4)


def test_a_classifier_that_cannot_be_had_says_how_to_get_it(monkeypatch):
    def unreachable(*arguments):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(UserError, match=r"hf download timm/vgg19\.tv_in1k"):
        perceptual.load_classifier.__wrapped__("vgg19")
