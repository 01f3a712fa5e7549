"""``cmbnb gaussianity`` on files as people save them, and on the real maps."""

import json

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from cmbnb.cli import main
from cmbnb.datasets import fetch
from cmbnb.datasets.spectrum_file import read_dl
from cmbnb.errors import CmbnbError, MissingDataError
from cmbnb.gaussianity.sky_simulation import gaussian_sky
from cmbnb.gaussianity.sky_spectrum import map_spectrum
from cmbnb.storage import load_arrays

DL = np.linspace(900, 3000, 200)
SKY = gaussian_sky(map_spectrum(DL, 300, 16), 16, np.random.default_rng(0))
MASK = (np.abs(hp.pix2vec(16, np.arange(3072))[2]) > 0.25).astype(float)
NESTED = hp.reorder(SKY, r2n=True)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("CMBNB_CACHE", str(cache))
    monkeypatch.chdir(tmp_path)
    write("sky.fits", SKY)
    write("mask.fits", MASK, None)
    np.savetxt("dl.txt", np.column_stack([np.arange(200), DL])[2:], header="L TT")


def write(name, values, unit="uK", header=None, **options):
    hp.write_map(name, values, column_units=unit, overwrite=True, **options)
    for key, value in (header or {}).items():
        fits.setval(name, key, value=value, ext=1)


def command(text=""):
    usual = "--fwhm 300 --cl dl.txt --nsims 100"
    return ["gaussianity", *usual.split(), *(text or "sky.fits --mask mask.fits").split()]


@pytest.fixture
def answer(capsys):
    def run(text="sky.fits --mask mask.fits"):
        assert main([*command(text), "--json"]) == 0
        summary = json.loads(capsys.readouterr().out)
        return [summary[key] for key in ("alpha3", "alpha3_sd", "p_value", "amplitude")]

    return run


@pytest.fixture
def refusal(capsys):
    def run(arguments):
        assert main(arguments) == 2
        printed = capsys.readouterr()
        assert not printed.out
        assert printed.err.count("\n") == 1
        return printed.err

    return run


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (NESTED, {"nest": True}),
        (NESTED, {"nest": True, "header": {"ORDERING": "nest"}}),
        (SKY / 1e6, {"unit": "K_CMB"}),
        (SKY / 1e3, {"unit": "mK, thermodynamic", "dtype": np.float32}),
        (SKY, {"unit": "muK"}),
        (SKY / 1e6, {"unit": None, "header": {"BUNIT": "Kcmb"}}),
        ([SKY, SKY[::-1], -SKY], {}),
    ],
)
def test_orderings_units_and_columns(answer, values, options):
    write("other.fits", values, **options)
    assert answer("other.fits --mask mask.fits") == pytest.approx(answer(), abs=1e-7)


def test_the_unit_option_overrides_the_header(answer):
    write("other.fits.gz", SKY / 1e3, "K")
    assert answer("other.fits.gz --mask mask.fits --unit mK") == pytest.approx(answer())


@pytest.mark.parametrize(
    ("blank", "options"),
    [(np.nan, {}), (hp.UNSEEN, {"dtype": np.float32}), (hp.UNSEEN, {"partial": True})],
)
def test_blank_pixels_act_as_a_mask(answer, blank, options):
    write("other.fits", np.where(MASK, SKY / 1e6, blank), "K", **options)
    assert answer("other.fits") == pytest.approx(answer(), abs=1e-7)


@pytest.mark.parametrize("nside", [8, 64])
def test_a_mask_at_another_nside(answer, nside):
    coarse = np.floor(hp.ud_grade(MASK, 8))
    write("mask.fits", hp.ud_grade(coarse, 16), None)
    write(
        "other.fits", hp.ud_grade(coarse, nside, order_out="NEST"), None, nest=True, dtype=np.uint8
    )
    assert answer("sky.fits --mask other.fits") == answer()


def test_a_pixel_that_is_partly_masked_is_cut(answer):
    fine = np.ones(4 * MASK.size)
    fine[::4] = hp.reorder(MASK, r2n=True)
    write("other.fits", fine, None, nest=True)
    assert answer("sky.fits --mask other.fits") == answer()


def test_workers_do_not_change_the_answer(answer, monkeypatch, tmp_path):
    serial = answer()
    monkeypatch.setenv("CMBNB_CACHE", str(tmp_path / "empty"))
    assert answer("sky.fits --mask mask.fits --workers 2") == pytest.approx(serial)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sky.fits --unit mK", "far from the assumed spectrum"),
        ("sky.fits --fwhm 5", "check the beam"),
        ("sky.fits --fwhm 450", "check the beam"),
        ("sky.fits --fwhm nan", "--fwhm is nan"),
        ("sky.fits --noise 1e5", "no signal"),
        ("sky.fits --lmax 48", "what nside 16 can hold"),
        ("sky.fits --nsims 1", "--nsims is 1"),
        ("sky.fits --seed -1", "--seed is -1"),
        ("sky.fits --mask sky.fits", "values outside 0 to 1"),
        ("sky.fits --cl sky.fits", "cannot read a spectrum"),
        ("mask.fits", "no unit"),
        ("dl.txt", "not a HEALPix map"),
        ("absent.fits", "no file"),
    ],
)
def test_wrong_options_are_refused(refusal, tmp_path, text, cause):
    assert cause in refusal(command(f"{text} --out result"))
    assert not list(tmp_path.glob("*result*"))


@pytest.mark.parametrize(
    ("name", "values", "options", "cause"),
    [
        ("mask.fits", 0 * MASK, {}, "mask is empty"),
        ("mask.fits", 1.0 * (np.arange(3072) < 40), {}, "keep more sky"),
        ("sky.fits", SKY * np.nan, {}, "no valid pixel"),
        ("sky.fits", SKY * (SKY > 0), {}, "exactly zero"),
        ("sky.fits", SKY, {"unit": "MJy/sr"}, "not a CMB temperature"),
        ("sky.fits", SKY, {"unit": "uK_RJ"}, "not a CMB temperature"),
        ("sky.fits", NESTED, {}, "pixel ordering"),
        ("sky.fits", SKY, {"header": {"ORDERING": ""}}, "no ORDERING"),
        ("sky.fits", SKY, {"header": {"INDXSCHM": 0}}, "is damaged"),
        ("sky.fits", SKY, {"header": {"NSIDE": 8192}}, "above the limit"),
        ("sky.fits", SKY, {"header": {"NSIDE": 32}}, "3072 pixels but says nside 32"),
        ("sky.fits", np.ones(12 * 48**2), {}, "power of two"),
    ],
)
def test_wrong_files_are_refused(refusal, name, values, options, cause):
    write(name, values, **options)
    assert cause in refusal(command())


def test_a_partial_map_without_nside_is_refused(refusal):
    """Its 768 pixels would pass for a whole sky of nside 8."""
    write("sky.fits", np.where(np.arange(3072) < 768, SKY, hp.UNSEEN), partial=True)
    fits.delval("sky.fits", "NSIDE", ext=1)
    assert "no NSIDE" in refusal(command())


def test_other_fits_files_are_refused(refusal, tmp_path):
    fits.writeto("image.fits", np.ones((48, 64)))
    hp.write_cl("cl.fits", DL)
    (tmp_path / "cut.fits").write_bytes((tmp_path / "sky.fits").read_bytes()[:9000])
    for name in "image.fits", "cl.fits", "cut.fits":
        assert "not a HEALPix map" in refusal(command(name))


def test_a_mask_in_other_coordinates_is_refused(refusal):
    write("sky.fits", SKY, coord="G")
    write("mask.fits", MASK, header={"COORDSYS": "EQUATORIAL"})
    assert "Galactic coordinates and the mask in equatorial" in refusal(command())


def test_the_output_folder(capsys, refusal, tmp_path):
    arguments = command("sky.fits --mask mask.fits --max-order 4 --out result")
    assert main(arguments) == 0
    summary = json.loads((tmp_path / "result/summary.json").read_text())
    assert f"{summary['alpha3']:+.5f}" in capsys.readouterr().out
    assert list(summary["joint"]) == ["amplitude", "alpha3", "alpha4"]
    saved = load_arrays("result/posterior.npz", kind="sky posterior", version=1)
    assert np.sum(saved["weight"] * saved["alpha3"]) == pytest.approx(summary["alpha3"])
    assert (tmp_path / "result/gaussianity.png").read_bytes().startswith(b"\x89PNG")
    assert "not an empty folder" in refusal(arguments)


@pytest.mark.parametrize(
    "text",
    [
        "# L TT TE\n2 10 -1\n3 2e1 -1\n",
        "L TT\n0 0\n1 0\n2.0 10\n3.0 20\n\n",
        "\ufeffell,Dl\r\n3,20\r\n2,10\r\n",
        "% from Fortran\n2 1.0D+01 ! quadrupole\n3 2.0D+01\n",
        '2018 best fit\n"2";"10"\n"3";"20"\n',
    ],
)
def test_spectrum_files(tmp_path, text):
    (tmp_path / "dl.txt").write_text(text, encoding="utf-8")
    assert read_dl("dl.txt").tolist() == [0, 0, 10, 20]


@pytest.mark.parametrize(
    "text", ["", "10\n20\n", "2 10\n4 20\n", "2;10,5\n3;20,5\n", "2 1\n3 x\n", '2,"1,010"\n']
)
def test_unusable_spectrum_files(tmp_path, text):
    (tmp_path / "dl.txt").write_text(text)
    with pytest.raises(CmbnbError, match="columns l and D_l"):
        read_dl("dl.txt")


def test_an_empty_cell_does_not_let_the_next_column_in(tmp_path):
    (tmp_path / "dl.txt").write_text("2,10,1\n3,,2\n4,30,3\n")
    with pytest.raises(CmbnbError, match=r"line 2 .* 2 column"):
        read_dl("dl.txt")


def test_wmap_passes_with_its_mask_and_is_refused_without(capsys, refusal):
    try:
        folder = fetch("wmap7-maps")
    except MissingDataError as error:
        pytest.skip(str(error))
    (sky,), (mask,) = folder.glob("*_V_*"), folder.glob("*mask*")
    arguments = ["gaussianity", str(sky), "--fwhm", "21", "--unit", "mK", "--nsims", "200"]
    assert "mask the Galaxy" in refusal(arguments)
    assert main([*arguments, "--mask", str(mask), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["p_value"] > 0.01
    assert abs(summary["amplitude"] - 1) < 0.15
