"""The likelihood of WMAP's first-year TT and TE spectra."""

import numpy as np
from scipy import linalg

from cmbnb.datasets.likelihood import Likelihood, infinite_if_undefined, select_multipoles


class Wmap1(Likelihood):
    r"""The first-year WMAP likelihood of Verde et al. (2003), without TT's off-diagonal terms.

    The model vector is TT at l = 2..900, then TE and EE at l = 2..450. With
    :math:`q_\ell = (d_\ell + N_\ell) / (D_\ell + N_\ell)`,

    .. math:: \chi^2 = \sum_\ell \frac{(2\ell + 1) f_\ell^2}{2}
              \left[\frac{(1 - q_\ell)^2}{3} + \frac{2 \ln^2 q_\ell}{3}\right] + z^T (1 + r) z,

    where z is the TE residual over its standard deviation under the model.

    Parameters
    ----------
    tt
        Rows for l = 2..900: the measured D_l, its noise N_l and the effective sky fraction f_l.
    te
        Rows for l = 2..450: the measured TE, and the TT and EE noise, as D_l in uK^2.
    te_coupling
        The symmetric matrix r, which couples TE multipoles through the mask.
    """

    TT_LMAX, TE_LMAX = 900, 450

    def __init__(self, tt: np.ndarray, te: np.ndarray, te_coupling: np.ndarray) -> None:
        tt_ell, te_ell = range(2, self.TT_LMAX + 1), range(2, self.TE_LMAX + 1)
        windows = select_multipoles([tt_ell, te_ell, te_ell], self.TT_LMAX)
        super().__init__("wmap1", windows, lensed=False)
        self._tt, self._noise, sky_fraction = np.array(tt)
        self._te, self._te_noise_t, self._te_noise_e = np.array(te)
        self._tt_weight = (np.array(tt_ell) + 0.5) * sky_fraction**2
        self._te_modes = (2 * np.array(te_ell) + 1) * 0.85**2 / 1.14
        self._te_whitener = linalg.cholesky(np.eye(len(te_ell)) + te_coupling, lower=True)

    def _split(self, vectors: np.ndarray) -> list[np.ndarray]:
        return np.split(vectors, [self._tt.size, self._tt.size + self._te.size], axis=-1)

    def _te_sd(self, tt: np.ndarray, te: np.ndarray, ee: np.ndarray) -> np.ndarray:
        total = (tt[..., : self._te.size] + self._te_noise_t) * (ee + self._te_noise_e)
        return np.sqrt((total + te**2) / self._te_modes)

    def chi2(self, vectors: np.ndarray) -> np.ndarray:
        tt, te, ee = self._split(vectors)
        with np.errstate(all="ignore"):
            ratio = (self._tt + self._noise) / (tt + self._noise)
            temperature = ((1 - ratio) ** 2 + 2 * np.log(ratio) ** 2) @ self._tt_weight / 3
            white = ((te - self._te) / self._te_sd(tt, te, ee)) @ self._te_whitener
            return infinite_if_undefined(temperature + np.vecdot(white, white))

    def whiten(self, deltas: np.ndarray, at: np.ndarray) -> np.ndarray:
        delta_tt, delta_te, _ = self._split(deltas)
        tt, te, ee = self._split(at)
        temperature = delta_tt * (np.sqrt(self._tt_weight) / (tt + self._noise))
        cross = (delta_te / self._te_sd(tt, te, ee)) @ self._te_whitener
        return np.concatenate([temperature, cross], axis=-1)
