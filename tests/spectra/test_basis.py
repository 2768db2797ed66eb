import numpy as np
import pytest

from napari_mshan.spectra.basis import PixelStatistics

BANDS = 60


def tissue(rng, side=64):
    absorbers = np.stack([np.cos(np.linspace(0, k, BANDS)) for k in (1, 3, 6)])
    return rng.normal(0, 0.2, (side, side, 3)) @ absorbers + rng.normal(
        0, 0.01, (side, side, BANDS)
    )


def statistics(fields):
    return PixelStatistics((field.reshape(-1, BANDS) for field in fields), np.zeros((1, BANDS)))


def test_noise_is_estimated_and_a_noisy_band_is_no_signal():
    rng = np.random.default_rng(0)
    fields = [tissue(rng) for _ in range(4)]
    for field in fields:
        field[..., 7] += rng.normal(0, 2, field.shape[:2])
    measured = statistics(fields)
    assert measured.signals == 3
    assert (measured.noise[7], np.median(measured.noise)) == pytest.approx((2, 0.01), rel=0.1)


def test_basis_is_white_and_keeps_a_signature_too_rare_to_add_variance():
    rng = np.random.default_rng(1)
    signature = np.zeros(BANDS)
    signature[30:33] = 0.012
    fields = [tissue(rng) for _ in range(30)]
    for field in fields[::2]:
        field[8:16, 8:16] += signature
    measured = statistics(fields)
    basis = measured.reduced(
        ([f.reshape(16, 4, 16, 4, BANDS).mean((1, 3))] for f in fields), limit=12
    )
    assert measured.signals == 3
    assert np.linalg.norm(signature @ basis.projection) > 0.9 * np.linalg.norm(
        signature @ measured.whitening
    )
    components = (np.reshape(fields, (-1, BANDS)) - basis.mean) @ basis.projection
    np.testing.assert_allclose(np.cov(components.T), np.eye(components.shape[1]), atol=0.02)
